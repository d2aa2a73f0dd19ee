"""Finds layers for the graph's search box and its Go to menu."""

from collections.abc import Mapping

from ....engine.results.run import ModelInfo, Run

_WRONG_TOPICS = ("nonfinite", "diverges")


def search(model: ModelInfo, text: str) -> list[int]:
    """Returns the layers whose name, type or outputs contain every word of `text`, with exact matches first."""
    words = text.casefold().split()
    exact, others = [], []
    for layer in model.layers if words else ():
        names = f"\n{layer.name}\n{layer.type}\n{chr(10).join(layer.outputs)}\n".casefold()
        if f"\n{' '.join(words)}\n" in names:
            exact.append(layer.index)
        elif all(word in names for word in words):
            others.append(layer.index)
    return exact + others


def ranked(figures: Mapping[int, float | None]) -> list[int]:
    """Returns the layers that have a figure, the greatest first."""
    known = {layer: value for layer, value in figures.items() if value}
    return sorted(known, key=known.__getitem__, reverse=True)


def first_wrong(run: Run) -> int | None:
    """Returns the first layer that gave non-finite values or diverged, or None if none did."""
    layers = [finding.layer_index for finding in run.findings if finding.topic in _WRONG_TOPICS]
    layers += [step.layer_index for step in run.steps if step.nonfinite and step.rel_error != 0][:1]
    return min((layer for layer in layers if layer is not None), default=None)
