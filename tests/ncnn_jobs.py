"""Runs models in the `ncnn` package of any Python, such as the one under qemu, which has only that and NumPy."""

import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np


def run_jobs(python, jobs):
    """A job is a dictionary of the arguments of `run_job`. Its result is None if ncnn rejects it or dies of it."""
    results = []
    with tempfile.TemporaryDirectory() as folder:
        asked, answered = Path(folder, "jobs"), Path(folder, "results")
        while len(results) < len(jobs):
            asked.write_bytes(pickle.dumps(jobs[len(results) :]))
            answered.unlink(missing_ok=True)
            done = subprocess.run([python, __file__, asked, answered], capture_output=True, text=True, errors="replace")
            assert answered.exists(), done.stderr
            with answered.open("rb") as file:
                while file.peek():
                    results.append(pickle.load(file))
            if len(results) < len(jobs):
                results.append(None)
    return results


def run_job(graph, weights, options, inputs, blobs, custom=()):
    """`graph` is a text, or the path of a graph file. Gives what each layer supports, and `blobs` for each input.

    The `custom` types have no weights and never run: their outputs are among the inputs.
    """
    import ncnn

    net = ncnn.Net()
    for name, value in {"num_threads": 1, **options}.items():
        setattr(net.opt, name, value)
    made = []
    for name in custom:
        net.register_custom_layer(name, lambda: made.append(ncnn.Layer()) or made[-1], lambda _: None)
    key, load_graph = str, net.load_param_mem
    if isinstance(graph, Path):
        key, load_graph = (str, net.load_param) if graph.suffix == ".param" else (int, net.load_param_bin)
    assert not load_graph(str(graph))
    assert not net.load_model(str(weights))

    outputs, bits = [], []
    for given in inputs:
        with net.create_extractor() as extractor:
            extractor.set_light_mode(len(blobs) == 1)  # which frees a blob once it is consumed
            for name, array in given.items():
                extractor.input(key(name), ncnn.Mat(np.ascontiguousarray(array)).clone())
            statuses, mats = zip(*(extractor.extract(key(blob)) for blob in blobs), strict=True)
            assert not any(statuses)
            arrays = [np.zeros((0, 6), np.float32) if mat.empty() else np.array(mat) for mat in mats]
            outputs.append(dict(zip(blobs, arrays, strict=True)))
            bits.append(extractor.extract(key(blobs[0]), 1)[1].elembits())
    result = {
        "vulkan": [layer.support_vulkan for layer in net.layers()],
        "fp16": [layer.support_fp16_storage for layer in net.layers()],
        "bf16": [layer.support_bf16_storage for layer in net.layers()],
        "bits": bits,
        "outputs": outputs,
    }
    net.clear()  # while its custom layers still exist
    return result


if __name__ == "__main__":
    import ncnn  # noqa: F401 - a Python without it must fail before it answers

    with open(sys.argv[2], "wb", buffering=0) as answers:
        for job in pickle.loads(Path(sys.argv[1]).read_bytes()):
            answers.write(pickle.dumps(run_job(**job)))
