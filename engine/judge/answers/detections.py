"""Detected boxes."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ...ir.tensor import Array, format_shape
from ...model.boxes import paired, suppressed
from ...model.decoder import Decoder
from ...runners.runner import Blobs
from ...support.errors import InputError
from .reader import Reader, Terms, main_input, summed


@dataclass(frozen=True)
class Detections(Reader):
    """The answer is a row for each box: class, score, and corners as shares of the input's width and height."""

    task = "detect"
    decoding: Decoder = field(default_factory=Decoder)

    def accepts(self, inputs: Blobs, outputs: Blobs) -> bool:
        return bool(self._ask("accepts", inputs, outputs))

    def answer(self, inputs: Blobs, outputs: Blobs, expected: Blobs) -> Array | None:
        if not all(blob in outputs and blob in expected for blob in self.blobs):
            return None
        height, width = _size(inputs)
        rows = self._ask("decode", inputs, outputs)
        if rows.size and rows.shape[1:] != (6,):
            raise InputError(f'The decoder "{self.decoder}" gives {format_shape(rows.shape)}, not rows of 6 numbers.')
        rows = rows.reshape(-1, 6)
        rows = rows[rows[:, 1] >= self.decoding.threshold]
        rows = rows[np.isfinite(rows).all(1)] / [1, 1, width, height, width, height]
        return suppressed(rows, self.decoding.overlap) if self.decoding.overlap < 1 else rows

    def _ask(self, method: str, inputs: Blobs, outputs: Blobs) -> Array:
        """Calls a method of the decoder. It may be a plugin's, so whatever it raises is bad input."""
        try:
            with np.errstate(all="ignore"):
                found = getattr(self.decoding, method)({blob: outputs[blob] for blob in self.blobs}, *_size(inputs))
                return np.asarray(found, np.float32)
        except (Exception, SystemExit) as error:
            cause = f"{type(error).__name__}: {error}"
            raise InputError(f'The decoder "{self.decoder}" failed in {method}: {cause}.') from error

    def terms(self, own: Array, expected: Array) -> Terms:
        pairs = len(paired(own, expected))
        return {"detection_recall": (pairs, len(expected)), "detection_precision": (pairs, len(own))}

    def counts(self, samples: Sequence[Terms]) -> dict[str, tuple[int, int]]:
        """Returns nothing if the baseline detects nothing."""
        counts = {key: summed(samples, key) for key in ("detection_recall", "detection_precision")}
        return counts if counts["detection_recall"][1] else {}


def _size(inputs: Blobs) -> Sequence[int]:
    blob = main_input(inputs)
    return (1, 1) if blob is None else inputs[blob].shape[1:]
