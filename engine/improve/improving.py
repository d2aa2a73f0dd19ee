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
from ..judge.limits import Limit, model_figures, trusted, unmet
from ..judge.metrics import Metrics
from ..judge.outcomes import Saved
from ..measure.sampler import sample
from ..model.graph import Model
from ..results.metrics import are_poor, metrics_text
from ..runners.registry import engine
from ..study.judging import judge_set
from ..study.workload import Refitted, Workload
from ..support.errors import Error
from ..support.progress import Progress, portion
from .outcome import Cost, Improvement
from .saving import keep

_TIMING_SECONDS = 1.5


def judging_config(config: str | None) -> Config:
    """Real ncnn on the CPU wherever it is installed, unless the user names another."""
    return Config.parse(config) if config else Config((NCNN if engine(NCNN.name).devices() else CPU).name)


class Check(ExitStack):
    """Runs changed models beside the original. On exit, it removes their files, except those that were `offered`."""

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
        spec = keep(self._repaired.with_model(replace(model, source=b"", weights_path=None)), self._mark).spec
        self._folders.append(Path(spec.path).parent)
        written = Workload(load(spec.path, spec.weights, model.plugins), spec, self._repaired.lent)
        metrics = self._compared(written, portion(progress, 0, 0.7))
        timing = portion(progress, 0.7, 1)
        with self._original.prepare(self._config) as old, written.prepare(self._config) as new:
            timings = sample([old, new], written.first_input, seconds=_TIMING_SECONDS, progress=timing)
        before, after = (
            Cost(len(side.model.layers), side.info.weight_bytes, runner.peak_bytes, tuple(times.samples_ms))
            for side, runner, times in zip((self._original, written), (old, new), timings, strict=True)
        )
        costs = dict.fromkeys(("total_ms", "untimed_total_ms"), median(after.samples_ms))
        costs |= {"load_ms": new.load_ms, "first_run_ms": timings[1].first_run_ms}
        figures = {**metrics.accuracy, **model_figures(written.info), "peak_bytes": after.peak_bytes}
        warnings = list(written.left_out)
        unguarded = {key: value for key, value in metrics.figures.items() if all(x.key != key for x in limits)}
        if are_poor(unguarded):
            warnings.append(f"The answers change visibly: {metrics_text(unguarded)}. A limit on that would keep them.")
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
            mean_error=metrics.mean_error,
            metrics=metrics.figures,
            missed=tuple(unmet(limits, figures | trusted(costs, emulated=new.emulated))),
            warnings=tuple(warnings),
        )

    def _compared(self, written: Workload, progress: Progress) -> Metrics:
        """Both in fp32, so that the difference is that of the models."""
        with Refitted(self._original, self._exact) as old, Refitted(written, self._exact) as new:
            return judge_set(written, [new.run], old.run, progress)[0]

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
