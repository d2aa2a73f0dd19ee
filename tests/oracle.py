"""Runs a case in the `ncnn` package, in fp32 and with its fast paths off."""

import ncnn
import numpy as np
from cases import chain

_OFF = ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage", "packing_layout", "winograd_convolution")


def run_in_ncnn(case):
    """The case's outputs by name, as fp32."""
    if case.types == {"YoloV5Focus"}:  # a custom layer there, but three built-in ones do the same
        [y] = run_in_ncnn(chain(*case.inputs.values(), "Permute 0=1", "Reorg 0=2 1=1", "Permute 0=1")).values()
        return dict.fromkeys(case.model.outputs, y)
    with loaded(case) as net:
        return {blob: _extract(net, case.inputs, blob) for blob in case.model.outputs}


def loaded(case):
    net = ncnn.Net()
    for option in _OFF:
        setattr(net.opt, f"use_{option}", False)
    net.opt.num_threads = 1
    assert net.load_param(str(case.path)) == 0, "ncnn rejects the graph"
    assert net.load_model(str(case.path.with_suffix(".bin"))) == 0, "ncnn rejects the weights"
    return net


def _extract(net, inputs, blob):
    with net.create_extractor() as extractor:
        for name, array in inputs.items():
            extractor.input(name, ncnn.Mat(np.ascontiguousarray(array)).clone())
        status, result = extractor.extract(blob)
        assert status == 0, "ncnn fails to run it"
        return np.zeros((0, 6), np.float32) if result.empty() else np.array(result)
