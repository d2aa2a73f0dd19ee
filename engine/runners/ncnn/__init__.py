"""Real ncnn as an engine, through the optional `ncnn` package."""

from .net import devices
from .runner import PeerRunner

__all__ = ["PeerRunner", "devices"]
