"""The `cpu` engine: chooses the kernels of engine/simd, lays out their weights, and has them replayed."""

from .backend import devices, open_backend

__all__ = ["devices", "open_backend"]
