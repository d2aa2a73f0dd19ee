"""Whether an error against a baseline means anything. Two broken or empty runs agree perfectly."""

from ..measure.statistics import count_nonfinite
from ..runners.runner import Blobs


class Grounds:
    """Takes the baseline's judged blobs for each input of a set."""

    def __init__(self) -> None:
        self._broken: str | None = None
        self._has_blobs = self._has_values = self._has_signal = False

    def add(self, expected: Blobs) -> None:
        for blob, values in expected.items():
            self._has_blobs = True
            self._has_values |= bool(values.size)
            self._has_signal |= bool(values.any())
            if self._broken is None and count_nonfinite(values):
                self._broken = blob

    @property
    def unjudged(self) -> str:
        """Why an error against them proves nothing. Empty if it does."""
        if self._broken is not None:
            return f'the baseline has NaN or infinity in "{self._broken}"'
        if not self._has_blobs:
            return "the baseline has none of the judged blobs"
        if not self._has_values:
            return "the baseline detects nothing; give an input in which it does"
        return "" if self._has_signal else "the baseline's outputs are all zero"
