"""The compiled shaders, and what each asks of the host: constants and bindings, by their names in the source."""

from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from typing import NamedTuple

from ..support.errors import EngineError
from ..support.native import native_path


class Op(IntEnum):
    NAME = 5
    EXTENSION = 10
    ENTRY_POINT = 15
    EXECUTION_MODE = 16
    CAPABILITY = 17
    TYPE_BOOL = 20
    TRUE = 41
    FALSE = 42
    CONSTANT = 43
    COMPOSITE = 44
    SPEC_FALSE = 49
    SPEC_CONSTANT = 50
    SPEC_COMPOSITE = 51
    SPEC_OPERATION = 52
    FUNCTION = 54
    DECORATE = 71
    COMPOSITE_EXTRACT = 81


SPEC_ID, BINDING = 1, 33
HEADER_WORDS = 5
_KEEPING_CAPABILITY, _KEEPING_MODE = 4466, 4461  # both are called SignedZeroInfNanPreserve


class Binding(NamedTuple):
    number: int
    kind: str  # buffer, image (written) or texture (read)


@dataclass(frozen=True, eq=False)
class Shader:
    name: str
    code: bytes
    choices: dict[str, int]  # always specialised
    parameters: dict[str, int]  # specialised or pushed
    bindings: dict[str, Binding]  # by tensor


@cache
def load_shader(name: str) -> Shader:
    path = native_path("shaders", f"{name}.spv")
    try:
        code = path.read_bytes()
    except OSError as error:
        raise EngineError(f"{path}: cannot be read: {error.strerror}. Reinstall Layerscope.") from error
    shader, names = Shader(name, code, {}, {}, {}), {}
    for operation, words in declarations(code):
        if operation == Op.NAME:
            names[words[0]] = array("i", words[1:]).tobytes().rstrip(b"\0").decode()
        elif operation == Op.DECORATE and words[1] in (SPEC_ID, BINDING):
            _note(shader, names.get(words[0], "THREADS"), words[1], words[2])
    return shader


def declarations(code: bytes) -> Iterator[tuple[int, list[int]]]:
    """The opcode and the operands of each instruction before the first function."""
    words, at = memoryview(code).cast("i"), HEADER_WORDS
    while (operation := words[at] & 0xFFFF) != Op.FUNCTION:
        end = at + (words[at] >> 16)
        yield operation, words[at + 1 : end].tolist()
        at = end


def keeping_infinities(code: bytes, widths: Sequence[int]) -> bytes:
    """The module, asking that floats of these widths keep their infinities, NaN and signs of zero."""
    instructions, at = list(declarations(code)), HEADER_WORDS
    at += sum(1 + len(words) for _, words in instructions)
    kinds = [operation for operation, _ in instructions]
    entry, capabilities = kinds.index(Op.ENTRY_POINT), kinds.count(Op.CAPABILITY)
    function, extension = instructions[entry][1][1], array("i", b"SPV_KHR_float_controls\0\0").tolist()
    instructions[entry + 1 : entry + 1] = [(Op.EXECUTION_MODE, [function, _KEEPING_MODE, width]) for width in widths]
    instructions[capabilities:capabilities] = [(Op.CAPABILITY, [_KEEPING_CAPABILITY]), (Op.EXTENSION, extension)]
    words = (
        word for operation, operands in instructions for word in ((1 + len(operands)) << 16 | operation, *operands)
    )
    return code[: 4 * HEADER_WORDS] + array("i", words).tobytes() + code[4 * at :]


def _note(shader: Shader, name: str, decoration: int, number: int) -> None:
    owner, _, suffix = name.rpartition("_")
    if decoration == BINDING:
        shader.bindings[owner] = Binding(number, suffix if suffix in ("image", "texture") else "buffer")
    elif suffix == "slot":
        shader.parameters[owner] = number
    else:
        shader.choices[name] = number
