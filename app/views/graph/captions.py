"""What a layer's card says of its parameters."""

from ....engine.results.run import LayerInfo

_ACTIVATIONS = {"relu": "ReLU", "leaky relu": "leaky ReLU"}


def caption(layer: LayerInfo) -> str:
    """Returns the kernel, the stride and the fused activation, as in "3×3, stride 2, ReLU"; or "" if it has none."""
    settings = layer.parameters
    window = "×".join(layer.per_axis("kernel"))
    if settings.get("global_pooling") == "yes":
        window = "global"
    parts = [f"{window} {settings.get('kind', '')}".strip() if layer.type.startswith("Pooling") else window]
    for name in ("stride", "dilation"):
        if (steps := layer.per_axis(name)) and set(steps) != {"1"}:
            parts.append(f"{name} {steps[0] if len(set(steps)) == 1 else '×'.join(steps)}")
    if (activation := settings.get("activation", "identity")) != "identity":
        parts.append(_ACTIVATIONS.get(activation, activation))
    return ", ".join(filter(None, parts))
