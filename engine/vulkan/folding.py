"""Specialises a SPIR-V module on the host, for a driver that would compile the branches of every variant."""

import operator
from array import array
from collections.abc import Callable, Mapping
from typing import Any

from .spirv import HEADER_WORDS, SPEC_ID, Op, declarations

# By opcode, what the shaders compute from specialisation constants. They divide no negative numbers.
_OPERATIONS: Mapping[int, Callable[..., int]] = {
    128: operator.add,
    130: operator.sub,
    132: operator.mul,
    135: operator.floordiv,
    139: operator.mod,
    166: operator.or_,
    167: operator.and_,
    168: operator.not_,
    169: lambda condition, then, otherwise: then if condition else otherwise,
    170: operator.eq,
    171: operator.ne,
    173: operator.gt,
    175: operator.ge,
    177: operator.lt,
    179: operator.le,
}


def with_constants_folded(code: bytes, constants: Mapping[int, int]) -> bytes:
    """The module with plain constants for its specialisation constants, and for what is computed from them."""
    folded, read = array("i", code[: 4 * HEADER_WORDS]), HEADER_WORDS
    numbers: dict[int, int] = {}  # of the specialisation constants, by id
    known: dict[int, Any] = {}
    boolean = None
    for operation, words in declarations(code):
        read += 1 + len(words)
        if operation == Op.DECORATE and words[1] == SPEC_ID:
            numbers[words[0]] = words[2]
            continue
        if operation == Op.TYPE_BOOL:
            boolean = words[0]
        elif operation == Op.CONSTANT:
            known[words[1]] = words[2]
        elif operation == Op.SPEC_COMPOSITE and known.keys() >= set(words[2:]):
            operation, known[words[1]] = Op.COMPOSITE, [known[member] for member in words[2:]]
        elif operation in (Op.SPEC_FALSE, Op.SPEC_CONSTANT):
            known[words[1]] = constants.get(numbers[words[1]], words[2] if operation == Op.SPEC_CONSTANT else 0)
        elif operation == Op.SPEC_OPERATION and (value := _evaluate(words[2], words[3:], known)) is not None:
            known[words[1]] = value
        if operation in (Op.SPEC_FALSE, Op.SPEC_CONSTANT, Op.SPEC_OPERATION) and words[1] in known:
            if words[0] == boolean:
                operation, words = Op.TRUE if known[words[1]] else Op.FALSE, words[:2]
            else:
                operation, words = Op.CONSTANT, [*words[:2], known[words[1]]]
        folded.extend([(1 + len(words)) << 16 | operation, *words])
    return folded.tobytes() + code[4 * read :]


def _evaluate(operation: int, operands: list[int], known: Mapping[int, Any]) -> int | None:
    """None leaves it to the driver."""
    if operation == Op.COMPOSITE_EXTRACT and operands[0] in known:
        return int(known[operands[0]][operands[1]])
    if operation in _OPERATIONS and known.keys() >= set(operands):
        return _OPERATIONS[operation](*(known[operand] for operand in operands))
    return None
