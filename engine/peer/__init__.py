"""Real ncnn as an engine, through the optional `ncnn` package."""

from .net import devices
from .runner import prepare

__all__ = ["devices", "prepare"]
