"""The short-time Fourier transform and its inverse."""

from collections.abc import Sequence
from enum import IntEnum
from math import prod

import numpy as np

from ..ir.primitives import Border
from ..ir.tensor import Array, Shape
from .base import LayerFault, Op, param
from .expect import expect_extent, expect_rank
from .window import Axis, expect_fit, windows


class Taper(IntEnum):
    ONES = 0
    HANN = 1
    HAMMING = 2


class Normalized(IntEnum):
    NO = 0
    BY_LENGTH = 1
    BY_WINDOW = 2


class _Framed(Op):
    n_fft: int = param(0, minimum=1)
    hop: int = param(2, minimum=0)
    window_length: int = param(3, default_from="n_fft", minimum=1)
    window: Taper = param(4)
    center: bool = param(5, True)
    normalized: Normalized = param(7)

    def configure(self) -> None:
        self.hop = self.hop or self.n_fft // 4
        if self.hop < 1:
            raise self.fault("hop", "at least 1")
        if self.window_length > self.n_fft:
            raise self.fault("window_length", f"at most n_fft, {self.n_fft}")
        self.margin = self.n_fft // 2 * self.center

    def taper(self) -> Array:
        level = {Taper.ONES: 1.0, Taper.HANN: 0.5, Taper.HAMMING: 0.54}[self.window]
        values = level - (1 - level) * np.cos(2 * np.pi * np.arange(self.window_length) / self.window_length)
        spare = self.n_fft - self.window_length
        return np.pad(values, (spare // 2, spare - spare // 2))

    def norm(self) -> float:
        return float((1.0, self.n_fft**0.5, np.linalg.norm(self.taper()))[self.normalized])


class Spectrum(IntEnum):
    COMPLEX = 0
    MAGNITUDE = 1
    POWER = 2


class Spectrogram(_Framed):
    """The spectrum of each frame of a signal."""

    power: Spectrum = param(1)
    pad_type: Border = param(6, Border.REFLECT)
    onesided: bool = param(8, True)

    def output_shapes(self, x: Shape) -> list[Shape]:
        if prod(x) != x[-1]:
            raise LayerFault("one signal", prod(x[:-1]), 0)
        if self.pad_type is Border.REFLECT and x[-1] <= self.margin:
            raise LayerFault(f"more than {self.margin} samples to mirror", x[-1], 0)
        frames = Axis(x[-1], self.n_fft, self.hop, 1, self.margin, self.margin)
        expect_fit(1, [frames])
        shape = (self.n_fft // 2 + 1 if self.onesided else self.n_fft, frames.count)
        return [(*shape, 2) if self.power is Spectrum.COMPLEX else shape]

    def flops(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> int:
        return 4 * self.n_fft * prod(outputs[0][:2])

    def reference(self, x: Array) -> list[Array]:
        if self.pad_type is Border.CONSTANT:
            signal = np.pad(x.ravel(), self.margin)
        else:
            signal = np.pad(x.ravel(), self.margin, "edge" if self.pad_type is Border.EDGE else "reflect")
        frames = windows(signal[None], [Axis(signal.size, self.n_fft, self.hop)])[0] * self.taper()[:, None]
        y = (np.fft.rfft(frames, axis=0) if self.onesided else np.fft.fft(frames, axis=0)) / self.norm()
        y = np.stack([y.real, y.imag], -1) if self.power is Spectrum.COMPLEX else np.abs(y) ** int(self.power)
        return [np.ascontiguousarray(y, np.float32)]


class Part(IntEnum):
    COMPLEX = 0
    REAL = 1
    IMAGINARY = 2


class InverseSpectrogram(_Framed):
    """A signal from the complex spectra of its frames."""

    returns: Part = param(1)

    def output_shapes(self, x: Shape) -> list[Shape]:
        expect_rank(x, 3)
        expect_extent(x, 2, 2, "parts, real and imaginary")
        if x[0] not in (self.n_fft, self.n_fft // 2 + 1):
            raise LayerFault(f"{self.n_fft // 2 + 1} or {self.n_fft} frequencies", x[0], 0)
        length = (x[1] - 1) * self.hop + self.n_fft - 2 * self.margin
        if length < 1:
            raise LayerFault("at least 2 frames", x[1], 0)
        return [(length, 2) if self.returns is Part.COMPLEX else (length,)]

    def flops(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> int:
        return 8 * self.n_fft**2 * inputs[0][1]

    def reference(self, x: Array) -> list[Array]:
        spectra, taper = (x[..., 0] + 1j * x[..., 1]).T * self.norm(), self.taper()
        mirrored = spectra[:, self.n_fft - len(x) : 0 : -1].conj()
        frames = np.fft.ifft(np.concatenate([spectra, mirrored], 1)) * taper
        length = (len(frames) - 1) * self.hop + self.n_fft
        signal, weight = np.zeros(length, complex), np.zeros(length)
        for start, frame in zip(range(0, length, self.hop), frames, strict=False):
            signal[start : start + self.n_fft] += frame
            weight[start : start + self.n_fft] += taper**2
        y = (signal / np.where(weight == 0, 1, weight))[self.margin : length - self.margin]
        return [np.array((np.stack([y.real, y.imag], -1), y.real, y.imag)[self.returns], np.float32)]
