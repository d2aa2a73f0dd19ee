"""Profiles neural networks in ncnn's format. Only the names in `__all__` are public."""

from .engine.api import Runner, load, prepare, profile
from .engine.formats.plugins import CustomLayer
from .engine.graph import Model
from .engine.problems import EngineError, Error, InputError, ModelError
from .engine.report import Report

__all__ = [
    "CustomLayer",
    "EngineError",
    "Error",
    "InputError",
    "Model",
    "ModelError",
    "Report",
    "Runner",
    "load",
    "prepare",
    "profile",
]
