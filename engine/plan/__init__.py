"""Everything that is decided before a model runs: lowering, fusion, kernels, conversions and memory."""
