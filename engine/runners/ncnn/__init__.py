"""Real ncnn as an engine, through the optional `ncnn` package."""

from .net import devices
from .runner import NcnnRunner

__all__ = ["NcnnRunner", "devices"]
