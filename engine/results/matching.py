"""Finds, among other runs and models, what corresponds to a run or a layer."""

from collections.abc import Sequence

from .run import ModelInfo, Run


def steady_ms(run: Run) -> float:
    """The time of a warm inference, without the cost of per-step clocks if that is known."""
    return run.untimed_total_ms or run.total_ms or 0.0


def counterpart(runs: Sequence[Run], model: str, config: str) -> Run | None:
    """The last timed run in this configuration, of a model with this name if there is one."""
    candidates = [run for run in reversed(runs) if run.config == config and steady_ms(run) > 0]
    return next((run for run in candidates if run.model == model), candidates[0] if candidates else None)


def match_layers(model: ModelInfo, other: ModelInfo) -> dict[int, int]:
    """For the layers of `model` that have one, the index of their counterpart in `other`.

    Names match first. What is left matches by output blob, which survives renaming and ncnnoptimize's merging.
    """
    by_name = {layer.name: layer.index for layer in reversed(other.layers)}
    by_blob = {blob: layer.index for layer in other.layers for blob in layer.outputs}
    matches: dict[int, int] = {}
    taken: set[int] = set()
    by_names = ((layer.index, by_name.get(layer.name)) for layer in model.layers)
    by_blobs = ((layer.index, by_blob.get(blob)) for layer in model.layers for blob in layer.outputs)
    for index, match in (*by_names, *by_blobs):
        if match is not None and index not in matches and match not in taken:
            matches[index] = match
            taken.add(match)
    return matches
