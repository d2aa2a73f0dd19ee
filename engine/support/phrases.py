"""The parts of messages that many modules need."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(names: Sequence[str], most: int = 8) -> str:
    """The first names in quotes, and how many are left."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(f'"{name}"' for name in names[:most]) + more


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence to follow another, if a known word is close."""
    return "".join(f' Did you mean "{match}"?' for match in get_close_matches(word, known, 1))
