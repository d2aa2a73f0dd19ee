"""Values that a device keeps for its host. Each toggle gives the layers the same baseline, which then travels once."""

import hashlib
import re
from collections.abc import Sequence

from ...ir.tensor import Array
from .link import Link
from .protocol import Act, Action

MOST_BYTES = 256 << 20

_LEAST_BYTES = 4096  # a smaller value is not worth an entry
_SHARE = 8  # at most one part in so many of the device's free memory is taken


class Kept:
    """The host's account of what one agent keeps."""

    def __init__(self, link: Link) -> None:
        free = re.search(r"MemAvailable: +(\d{1,12}) kB", link.read(["/proc/meminfo"])[0])
        self._room = min(MOST_BYTES, 1024 * int(free[1]) // _SHARE) if free else 0
        self._sizes: dict[int, int] = {}  # by key, the least recently used first
        self._last_user: dict[int, int] = {}
        self._users = 0

    def new_user(self) -> int:
        """Returns a number for one runner's calls of `shortened`."""
        self._users += 1
        return self._users

    def shortened(self, actions: Sequence[Action], user: int) -> tuple[list[Action], list[Action]]:
        """Returns the actions that keep or drop values; and `actions`, in which a kept value goes by its key."""
        first: list[Action] = []
        return first, [self._short(action, user, first) for action in actions]

    def _short(self, action: Action, user: int, first: list[Action]) -> Action:
        value = action.value
        if action.act is not Act.GIVE or value is None or value.nbytes < _LEAST_BYTES:
            return action
        key = _key_of(value)
        if key not in self._sizes:
            first += self._make_room(value.nbytes, user)
            if value.nbytes > self._room:
                return action
            self._room -= value.nbytes
            first.append(Action(Act.HOLD, key, value))
        self._sizes[key] = self._sizes.pop(key, value.nbytes)
        self._last_user[key] = max(user, self._last_user.get(key, 0))
        return Action(Act.FEED, action.blob, key=key)

    def _make_room(self, size: int, user: int) -> list[Action]:
        """Spares what the last runner used, or too large a model would drop each value just before its use."""
        drops = []
        while size > self._room and self._sizes and self._last_user[oldest := next(iter(self._sizes))] < user - 1:
            self._room += self._sizes.pop(oldest)
            del self._last_user[oldest]
            drops.append(Action(Act.HOLD, oldest))
        return drops


def kept_by(link: Link) -> Kept:
    return link.once(Kept, lambda: Kept(link))


def _key_of(value: Array) -> int:
    """Keys are negative, to stand apart from the numbers of blobs."""
    digest = hashlib.sha256(f"{value.shape}{value.dtype}".encode())
    digest.update(value.data)
    return ~(int.from_bytes(digest.digest()[:8]) >> 1)
