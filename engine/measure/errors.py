"""The observer that fills in each layer's errors."""

from collections.abc import Sequence

from ..ir.stored import plain
from ..ir.tensor import UNKNOWN, Array
from ..results.run import Step
from ..support.records import updated
from .comparator import Visit
from .difference import differences, worst
from .statistics import count_nonfinite


class Errors:
    """Writes each layer's errors into `rows`, which are by layer index. Keeps both sides of the `judged` blobs."""

    COLUMNS = "max_abs_error", "rel_error", "local_rel_error", "cosine", "nonfinite", "shape", "shapes", "output_bytes"

    def __init__(self, rows: dict[int, Step], judged: Sequence[str]) -> None:
        self._rows, self._judged = rows, judged
        self.outputs: dict[str, Array] = {}
        self.expected: dict[str, Array] = {}

    def __call__(self, visit: Visit) -> None:
        if not visit.outputs:
            return
        producers = dict.fromkeys(visit.layer.outputs, visit.layer)
        arrays, inherited = visit.outputs.values(), differences(visit.outputs, visit.expected, producers)
        row = updated(self._rows[visit.layer.index], nonfinite=sum(map(count_nonfinite, arrays)))
        if any(UNKNOWN in shape for shape in row.shapes):
            row = updated(row.shaped(x.shape for x in arrays), output_bytes=sum(plain(x).nbytes for x in arrays))
        if found := worst(inherited.values()):
            row = updated(row, max_abs_error=found.max_abs_error, rel_error=found.rel_error, cosine=found.cosine)
        if own := worst(visit.alone.values()):
            row = updated(row, local_rel_error=own.rel_error)
        self._rows[visit.layer.index] = row
        self.outputs |= {blob: plain(values) for blob, values in visit.outputs.items() if blob in self._judged}
        for blob in filter(self._judged.__contains__, inherited):
            self.expected[blob] = plain(visit.expected[blob])
