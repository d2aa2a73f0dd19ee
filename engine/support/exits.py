"""Why a process ended, in words."""

import signal

# On Windows, a process that crashes ends with the NTSTATUS code of its fault.
_FIRST_CRASH = 0xC0000000
_CRASHES = {
    0xC0000005: "Access violation",
    0xC0000006: "A file that it had mapped could not be read",
    0xC0000017: "Out of memory",
    0xC000001D: "Illegal instruction",
    0xC000007B: "A DLL is damaged, or for another processor",
    0xC0000094: "Division by zero",
    0xC00000FD: "Stack overflow",
    0xC000012D: "Out of virtual memory",
    0xC0000135: "A DLL is missing",
    0xC0000139: "A DLL lacks a function",
    0xC000013A: "Interrupted",
    0xC0000142: "A DLL failed to start",
    0xC0000374: "Heap corruption",
    0xC0000409: "Aborted",
    0xE06D7363: "Uncaught C++ exception",
}


def exit_cause(status: int | None) -> str:
    """Describes a `returncode` of the module `subprocess`."""
    if status is not None and status < 0:
        return signal.strsignal(-status) or f"signal {-status}"
    if status is not None and status >= _FIRST_CRASH:
        return f"{_CRASHES.get(status, 'Crashed')}, 0x{status:08X}"
    return f"exit status {status}"
