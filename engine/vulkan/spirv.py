"""The compiled shaders, and what each asks of the host: constants and bindings, by their names in the source."""

from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from typing import NamedTuple

from ..support.errors import EngineError
from ..support.native import native_path


class Op(IntEnum):
    NAME = 5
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


def _note(shader: Shader, name: str, decoration: int, number: int) -> None:
    owner, _, suffix = name.rpartition("_")
    if decoration == BINDING:
        shader.bindings[owner] = Binding(number, suffix if suffix in ("image", "texture") else "buffer")
    elif suffix == "slot":
        shader.parameters[owner] = number
    else:
        shader.choices[name] = number
