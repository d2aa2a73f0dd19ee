"""Keeps the table in docs/internals/layers.md current. Run this file to write the table again."""

from pathlib import Path

from layerscope.engine.ops import OPS
from layerscope.engine.ops.base import Op
from layerscope.engine.support.files import write_text

MANUAL = Path(__file__).resolve().parents[2] / "docs" / "internals" / "layers.md"
HEADER = "| Type | What it does | Runs on | Parameters |\n|---|---|---|---|\n"


def engines(op):
    if op.lower is Op.lower and op.reference is not Op.reference:
        return "reference"
    return f"all; on the reference: {op.reference_only_forms}" if op.reference_only_forms else "all"


def row(name, op):
    params = ", ".join(f"{it.id} `{it.name}`" for it in sorted(op.declared().values(), key=lambda it: it.id))
    return f"| {name} | {op.__doc__.replace('|', '&#124;')} | {engines(op)} | {params} |\n"


def current_manual():
    prose, _ = MANUAL.read_text("utf-8").split(HEADER)
    return prose + HEADER + "".join(row(name, OPS[name]) for name in sorted(OPS, key=str.lower))


def test_the_table_is_current():
    assert MANUAL.read_text("utf-8") == current_manual(), "run: python tests/ops/test_manual.py"


if __name__ == "__main__":
    write_text(MANUAL, current_manual())
