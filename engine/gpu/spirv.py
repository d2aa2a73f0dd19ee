"""The compiled shaders, and what each asks of the host: constants and bindings, by their names in the source."""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from ..native import native_path
from ..problems import EngineError

_OP_NAME, _OP_DECORATE, _OP_FIRST_TYPE = 5, 71, range(19, 40)
_SPEC_ID, _BINDING = 1, 33
_HEADER_WORDS = 5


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
    words = memoryview(code).cast("I")
    shader, names, at = Shader(name, code, {}, {}, {}), {}, _HEADER_WORDS
    while (operation := words[at] & 0xFFFF) not in _OP_FIRST_TYPE:  # names and decorations come before the types
        end = at + (words[at] >> 16)
        if operation == _OP_NAME:
            names[words[at + 1]] = code[4 * at + 8 : 4 * end].rstrip(b"\0").decode()
        elif operation == _OP_DECORATE and words[at + 2] in (_SPEC_ID, _BINDING):
            _note(shader, names.get(words[at + 1], "THREADS"), words[at + 2], words[at + 3])
        at = end
    return shader


def _note(shader: Shader, name: str, decoration: int, number: int) -> None:
    owner, _, suffix = name.rpartition("_")
    if decoration == _BINDING:
        shader.bindings[owner] = Binding(number, suffix if suffix in ("image", "texture") else "buffer")
    elif suffix == "slot":
        shader.parameters[owner] = number
    else:
        shader.choices[name] = number
