"""Reads the runs of a saved report, and works out how to measure them again."""

import os
from dataclasses import fields, replace

from ..config import LOCAL, Config
from ..inputs.sets import files_of
from ..model.spec import AUTO, InputSpec, Spec, specs_by_blob
from ..results.fingerprint import twins
from ..results.report import Report
from ..results.run import ModelInfo, Run
from ..support.errors import InputError
from ..support.files import StrPath
from ..support.phrases import listed

_SOURCE = {"file", "npy", "seed"}
_ARRAYS = (".npy", ".npz")  # they bring their own shape


class SavedRuns:
    """The timed runs of a saved report, to be run again and compared."""

    def __init__(self, path: StrPath) -> None:
        self.path, self._runs = path, [run for run in Report.from_json(path).runs if run.time_ms > 0]

    @property
    def files(self) -> list[str]:
        """The inputs of the saved runs, which a new profile reads again."""
        return [file for run in self._runs if run.subject for file in files_of(run.subject)]

    @property
    def configs(self) -> list[Config]:
        configs = list(dict.fromkeys(Config.parse(run.config) for run in self._runs if not run.imported))
        if remote := [config for config in configs if config.on != LOCAL]:
            raise InputError(f"{self.path}: a run is from a device. To connect to it, add -c {remote[0]}.")
        return configs

    def counterpart(self, model: ModelInfo, config: str) -> Run:
        """Returns the last saved run with this configuration, preferring one of a model with the same name."""
        if not (alike := [run for run in reversed(self._runs) if run.config == config]):
            held = listed([run.config for run in self._runs]) or "no run"
            raise InputError(f'{self.path}: there is no timed run of "{config}". The report holds {held}.')
        return next((run for run in alike if run.model == model.name), alike[0])


def as_before(spec: Spec, model: ModelInfo, old: Run) -> tuple[Spec, list[str]]:
    """Fills in the inputs and blobs that `spec` leaves open from the saved run. Also returns its missing files."""
    was = old.subject or Spec(old.info.path)
    gone = list(dict.fromkeys(x.file for x in was.all_inputs if x.file and not os.path.exists(x.file)))
    given, earlier = specs_by_blob(model, spec.inputs), specs_by_blob(old.info, was.inputs)
    fed = any(getattr(x, name) != getattr(InputSpec, name) for x in spec.all_inputs for name in _SOURCE)
    added = []
    for blob, twin in twins(model.inputs, old.info.inputs).items():
        own, before, info = given[blob], earlier[twin], old.info.blobs.get(twin)
        if (own.file or "").lower().endswith(_ARRAYS):
            continue
        unset = {item.name for item in fields(own)[1:] if getattr(own, item.name) == item.default}
        if not unset >= _SOURCE or before.file in gone:
            unset -= _SOURCE
        kept = {name: getattr(before, name) for name in unset}
        # The same file gives the same shapes again. Without one, a shape that the model declares stands.
        file = own.file or kept.get("file")
        undeclared = blob in model.unshaped_inputs or any(blob in guess for guess in model.guesses)
        if info and "shape" in unset and (file != before.file or (not file and undeclared)):
            kept["shape"] = info.shape
        added.append(InputSpec(blob, **kept))
    source = spec if fed or gone else was
    made = {blob for layer in model.layers for blob in layer.outputs}
    blobs = spec.blobs or (was.blobs if made.issuperset(was.blobs) else ())
    inputs = (*spec.inputs, *(x for x in added if x != InputSpec(x.blob)))
    spec = replace(spec, inputs=inputs, more_inputs=source.more_inputs, only=source.only, blobs=blobs)
    if blobs == was.blobs and (spec.task, spec.decoder, spec.value_range) == (AUTO, AUTO, None):
        spec = replace(spec, task=was.task, decoder=was.decoder, value_range=was.value_range)
    return spec, [] if fed else gone
