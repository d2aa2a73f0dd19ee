"""A profiler for neural networks in ncnn's format."""
