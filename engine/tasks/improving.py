"""How `optimize` and `quantize` end: the model is written, run beside its original, and only then offered."""

import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from statistics import median

from ..config import CPU, NCNN, Config
from ..formats.load import load, weights_beside
from ..formats.write import write_model
from ..ir.tensor import UNKNOWN
from ..measure.metrics import Metrics
from ..measure.sampler import sample
from ..model.graph import Model
from ..results.improvement import Cost, Improvement
from ..results.limits import Figures, Limit, model_figures, trusted, unmet
from ..results.outcomes import Saved
from ..runners.registry import engine
from ..support.errors import Error
from ..support.progress import Progress, portion
from .baseline import open_baseline
from .judging import judge_set
from .saving import keep
from .workload import Workload

_TIMING_SECONDS = 1.5


def judging_config(config: str | None) -> Config:
    """Real ncnn on the CPU wherever it is installed, unless the user names another."""
    return Config.parse(config) if config else Config((NCNN if engine(NCNN.name).devices() else CPU).name)


def with_model(workload: Workload, model: Model) -> Workload:
    """What the spec says of an input that the model no longer has is left out."""
    gone, spec = set(workload.model.inputs) - set(model.inputs), workload.spec
    inputs = tuple(given for given in spec.inputs if given.blob not in gone)
    return Workload(model, replace(spec, inputs=inputs), workload.lent)


def before_detections(workload: Workload) -> list[str]:
    """The judged blobs, with a detection layer's inputs in place of its list, which may be empty."""
    model, known = workload.model, workload.info.blobs
    return list(
        dict.fromkeys(
            judged
            for blob in workload.blobs
            for judged in (
                model.producers[blob].inputs if blob not in known or UNKNOWN in known[blob].shape else [blob]
            )
        )
    )


def _mean_error(metrics: Metrics) -> float | None:
    errors = [result.output_error for result in metrics.inputs if result.output_error is not None]
    return sum(errors) / len(errors) if errors else None


def figures_of(metrics: Metrics) -> Figures:
    mean = trusted({"mean_error": _mean_error(metrics)}, metrics.grounds.unjudged)["mean_error"]
    return {**metrics.accuracy, "mean_error": mean}


class Check(ExitStack):
    """Runs changed models beside the original. Leaving it removes the files of all but the one that was `offered`."""

    def __init__(self, original: Workload, repaired: Workload, config: Config, mark: str) -> None:
        """`repaired` stands in for an original that ncnn or our engines reject."""
        super().__init__()
        self._config, self._exact, self._mark = config, replace(config, precision="fp32"), mark
        self._folders: list[Path] = []
        self.callback(self._tidy)
        original, repaired = original.with_guess_of(repaired), repaired.with_guess_of(repaired)
        self._original = original.with_blobs(repaired.blobs)
        try:
            self._original.infer(self._exact)
        except Error:
            self._original = repaired
        self._repaired = repaired

    def _tidy(self) -> None:
        for folder in self._folders:
            shutil.rmtree(folder, ignore_errors=True)

    def measured(self, model: Model, steps: Sequence[str], limits: Sequence[Limit], progress: Progress) -> Improvement:
        spec = keep(with_model(self._repaired, replace(model, source=b"", weights_path=None)), self._mark).spec
        self._folders.append(Path(spec.path).parent)
        written = Workload(load(spec.path, spec.weights, model.plugins), spec, self._repaired.lent)
        metrics = self._compared(written, portion(progress, 0, 0.7))
        with self._original.prepare(self._config) as old, written.prepare(self._config) as new:
            timings = sample(
                [old, new], written.first_input, seconds=_TIMING_SECONDS, progress=portion(progress, 0.7, 1)
            )
            before, after = (
                Cost(
                    len(x.model.layers),
                    x.info.weight_bytes,
                    runner.peak_bytes,
                    median(t.samples_ms),
                    tuple(t.samples_ms),
                )
                for x, runner, t in zip((self._original, written), (old, new), timings, strict=True)
            )
        costs = {"total_ms": after.time_ms, "untimed_total_ms": after.time_ms, "load_ms": new.load_ms}
        costs |= {"first_run_ms": timings[1].first_run_ms}
        figures = {**figures_of(metrics), **model_figures(written.info), "peak_bytes": after.peak_bytes}
        warnings = [f"Passed over: {reason}" for reason in written.unreadable.values()]
        if not self._config.traits.is_ncnn and not engine(NCNN.name).devices():
            warnings.append("To check the written files in real ncnn: pip install ncnn")
        return Improvement(
            spec=spec,
            steps=tuple(steps),
            config=str(self._config),
            device=new.device.name,
            in_ncnn=self._config.traits.is_ncnn,
            emulated=old.emulated or new.emulated,
            before=before,
            after=after,
            input_count=len(metrics.inputs),
            error=metrics.worst.output_error,
            mean_error=_mean_error(metrics),
            metrics=metrics.figures,
            missed=tuple(unmet(limits, figures | trusted(costs, emulated=new.emulated))),
            warnings=tuple(warnings),
        )

    def _compared(self, written: Workload, progress: Progress) -> Metrics:
        """Both in fp32, so that the difference is that of the models."""
        with open_baseline(self._original, str(self._exact)) as old, open_baseline(written, str(self._exact)) as new:
            return judge_set(written, [new.expected], old.expected, progress)[0]

    def _original_file(self, changed: Path) -> str:
        """A baseline is named by its graph alone, so an original whose weights lie elsewhere is copied."""
        model = self._original.model
        if model.source and model.weights_path in (None, *weights_beside(model.path)):
            return str(model.path.absolute())
        return str(write_model(model, changed.with_name("original.param"))[0])

    def offered(self, result: Improvement, out: str | None) -> Improvement:
        """Without `out`, the files stay in the cache folder, where the result's spec names them."""
        if not result.holds:
            return result
        if out is None:
            result = replace(result, original=self._original_file(Path(result.spec.path)))
            self._folders.remove(Path(result.spec.path).parent)
            return result
        graph, weights = map(str, write_model(load(result.spec.path, plugins=self._repaired.model.plugins), out))
        spec = replace(result.spec, path=graph, weights=weights, origin="")
        return replace(result, spec=spec, saved=Saved(graph, weights))
