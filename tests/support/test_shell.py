import json
import subprocess
import sys

import pytest

from layerscope.engine.support.shell import join_words, quote_for_windows

WORDS = [
    "a b",
    "a&echo",
    "flops<=1",
    "x>y",
    "a|b",
    "^",
    "(a)",
    'say "a&b"',
    "C:\\my models\\",
    'a\\"b',
    "",
    "模型",
    "it's",
]


def test_the_shell_hands_each_word_on_as_it_is(tmp_path):
    (tmp_path / "echo.py").write_text("import json, sys; print(json.dumps(sys.argv[1:]))")
    line = join_words([sys.executable, "echo.py", *WORDS])
    done = subprocess.run(line, shell=True, cwd=tmp_path, capture_output=True, check=True)
    assert json.loads(done.stdout) == WORDS


@pytest.mark.parametrize(
    ("word", "quoted"),
    [
        ("C:\\模型\\net.param", "C:\\模型\\net.param"),
        ("cpu,threads=1", "cpu,threads=1"),
        ("a&b", '"a&b"'),
        ('a"&b', '"a""&b"'),
        ("C:\\my models\\", '"C:\\my models\\\\"'),
    ],
)
def test_windows_gets_quotes_where_its_shell_needs_them(word, quoted):
    assert quote_for_windows(word) == quoted
