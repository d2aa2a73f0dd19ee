"""Gets the tracer into an agent: the library that was built with our kernels, or one for a device's processor."""

from os import fsencode
from pathlib import Path

from ....support.errors import Error
from ..link import Link
from ..protocol import Code, Reply, Status
from ..transport import stored_name

_OUTCOMES = (
    "",
    "the system has no Vulkan loader, which the tracer needs",
    "this build of ncnn links Vulkan itself, and only one with NCNN_SIMPLEVK can be traced",
)


def why_untraced(link: Link) -> str:
    """Returns why this agent's ncnn runs without the tracer; nothing if it has it.

    The first call installs it, and must come before ncnn first looks for GPUs.
    """
    return link.once(Code.TRACER, lambda: _try_to_install(link))


def _try_to_install(link: Link) -> str:
    try:
        return _install(link)
    except Error as error:
        if not link.alive:
            raise
        return str(error).rstrip(".")


def _install(link: Link) -> str:
    if link.ask(Code.TRACER).status is Status.UNSUPPORTED:
        return f"ncnn {link.version} cannot be traced, which takes a release of 2024 or later"
    reply = _load(link, link.transport.tracer(link.machine))
    if reply.status is not Status.DONE or reply.first(1)[0] not in range(len(_OUTCOMES)):
        return "the tracer did not arrive on the device"
    return _OUTCOMES[reply.numbers[0]]


def _load(link: Link, library: Path) -> Reply:
    path = fsencode(f"./{stored_name(library)}" if link.remote else library)
    reply = link.ask(Code.TRACER, (), path)
    if reply.status is Status.MISSING and link.remote:
        link.transport.store(library)
        reply = link.ask(Code.TRACER, (), path)
    return reply
