"""Runs the files that `fix` writes in the tests in real ncnn on an emulated Arm host, all at the session's end."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

import asking
import pytest
from ncnn_jobs import run_jobs

from layerscope.engine.config import Config
from layerscope.engine.formats.binary import BINARY_MAGIC, TYPE_NUMBERS
from layerscope.engine.formats.widen import widened
from layerscope.engine.formats.write import write_model, write_weights
from layerscope.engine.improve.saving import save
from layerscope.engine.judge.limits import DEFAULT_MAX_ERROR
from layerscope.engine.measure.difference import worst_error
from layerscope.engine.model.behaviour import behaviour
from layerscope.engine.runners.ncnn.masks import widens
from layerscope.engine.runners.ncnn.options import counterpart, ncnn_options
from layerscope.engine.tasks import fix


def _without_the_driver(job, model, config, folder):
    """Arm's lavapipe cannot compile most fp16 shaders. So the CPU plays the GPU, and a neutral layer each download."""
    if not config.on_gpu:
        return None
    on_gpu = {blob for layer in model.layers if behaviour(layer, config).on_gpu for blob in layer.outputs}
    masked = [layer for layer in model.layers if widens(layer.mask, config)]
    played, _ = widened(model, {layer.index: sorted(on_gpu.intersection(layer.inputs)) for layer in masked})
    graph = write_model(played, folder / "played.param")[0].read_text()
    return job | {"graph": graph, "options": job["options"] | {"use_vulkan_compute": False}}


class Replays:
    def __init__(self, folder):
        self._folder, self._cases = folder, []

    def add(self, workload, config, limit, graph=None):
        """`workload` has the cured model and its inputs. `graph` is its written file; without one, it is saved now."""
        model, copy = workload.model, self._folder / str(len(self._cases))
        copy.mkdir()
        binary = (Path(graph).read_bytes() if graph else model.source).startswith(BINARY_MAGIC)
        path, weights = copy / f"net.param{'.bin' * binary}", copy / "weights"
        shutil.copy(graph, path) if graph else save(workload, str(path))
        shutil.copy(model.weights_path, weights) if model.weights_path else write_weights(model, weights)
        custom = [layer for layer in model.layers if layer.type not in TYPE_NUMBERS]
        fed = workload.with_blobs([blob for layer in custom for blob in layer.outputs])
        reference, inputs = Config("reference"), [sample.arrays for sample in workload.dataset]
        job = {
            "graph": path if binary else path.read_bytes(),
            "weights": weights,
            "options": ncnn_options(replace(counterpart(Config.parse(config)), threads=1)),
            "inputs": [{**given, **(fed.under(reference).infer(given) if custom else {})} for given in inputs],
            "blobs": workload.blobs,
            "custom": {layer.type for layer in custom},
        }
        expected = [workload.under(reference).infer(given) for given in inputs]
        spare = _without_the_driver(job, model, Config.parse(config), copy)
        self._cases.append((os.environ["PYTEST_CURRENT_TEST"], job, spare, expected, limit))

    def failures(self, python):
        results = run_jobs(python, [job for _, job, *_ in self._cases])
        again = {n: case[2] for n, case in enumerate(self._cases) if results[n] is None and case[2]}
        for number, result in zip(again, run_jobs(python, list(again.values())), strict=True):
            results[number] = result
        print(f"\n{len(results)} cured files replayed on Arm, {len(again)} of them without the Vulkan driver")
        for (test, _, _, expected, limit), result in zip(self._cases, results, strict=True):
            if result is None:
                yield f"{test}: ncnn rejects the file, or dies of it"
            elif not (error := max(map(worst_error, result["outputs"], expected))) <= limit:
                yield f"{test}: the error is {error:.1e}, over {limit}"


@pytest.fixture(scope="session")
def replays(request, tmp_path_factory):
    if not os.environ.get("LAYERSCOPE_REPLAY"):  # `make test-arm` sets it: Vulkan takes minutes there
        yield None
        return
    python, gathered = request.getfixturevalue("arm_python"), Replays(tmp_path_factory.mktemp("replays"))
    yield gathered
    failures = "\n".join(gathered.failures(python))
    assert not failures, failures


@pytest.fixture(autouse=True)
def replay(replays, monkeypatch):
    """Every cure that is found in this process is replayed. Call this with one that another process wrote."""
    cure = fix.fix

    def recorded(request, workload, progress):
        result = cure(request, workload, progress)
        if replays and result.reached:
            cured = result.workload or asking.opened(result.spec)
            replays.add(
                cured, str(request.config), request.max_error or DEFAULT_MAX_ERROR, result.saved and result.saved.path
            )
        return result

    monkeypatch.setattr(fix, "fix", recorded)
    return lambda spec, config, limit: replays and replays.add(asking.opened(spec), config, limit, spec.path)
