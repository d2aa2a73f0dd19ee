"""Profiles neural networks in ncnn's format. Only the names in `__all__` are public."""

TYPE_CHECKING = False  # Ctrl+C during any import here would end the command with a traceback

if TYPE_CHECKING:
    from .engine.api import (
        CustomLayer,
        Decoder,
        Images,
        Model,
        Report,
        Runner,
        fix,
        load,
        optimize,
        prepare,
        profile,
        quantize,
        read_image,
        sweep,
        tune,
    )
    from .engine.support.errors import EngineError, Error, InputError, ModelError

__all__ = [
    "CustomLayer",
    "Decoder",
    "EngineError",
    "Error",
    "Images",
    "InputError",
    "Model",
    "ModelError",
    "Report",
    "Runner",
    "fix",
    "load",
    "optimize",
    "prepare",
    "profile",
    "quantize",
    "read_image",
    "sweep",
    "tune",
]


def __getattr__(name: str) -> object:
    """The engine is imported on first use, so that the command can start its worker before anything slow."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name.endswith("Error"):
        from .engine.support import errors

        return getattr(errors, name)
    from .engine import api

    return getattr(api, name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
