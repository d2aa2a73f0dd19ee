"""Command lines for the user to paste into this system's shell."""

import re
import shlex
import sys
from collections.abc import Iterable


def join_words(words: Iterable[str]) -> str:
    """Quotes each word that the shell would split or act on."""
    return " ".join(map(quote_for_windows if sys.platform == "win32" else shlex.quote, words))


def quote_for_windows(word: str) -> str:
    """Quotes a word for cmd.exe. `subprocess.list2cmdline` would leave its operators, such as & and >, bare."""
    if re.fullmatch(r"[\w.,:=+/\\-]+", word):
        return word
    # Backslashes are an escape only before a quote. Unlike an escaped quote, a doubled one ends no quoting in cmd.exe.
    escaped = re.sub(r'(\\+)(?="|\Z)', r"\1\1", word).replace('"', '""')
    return f'"{escaped}"'
