"""The HTML report in a browser, which is driven over its debugging pipe."""

import itertools
import json
import os
import shutil
import subprocess
from dataclasses import replace

import pytest
from graphs import graph, source

import layerscope
from layerscope.engine.results.exports.page import write_page

CHROMIUM = shutil.which("chromium")
QUIET = "disable-gpu disable-quic no-first-run disable-background-networking disable-component-update disable-sync"
FIGURES = {"b10": (2.0, 1e-3), "b9": (10.0, float("inf")), "B2": (None, None), "a": (0.5, 1e-7)}

pytestmark = [pytest.mark.exhaustive, pytest.mark.skipif(not CHROMIUM or os.name == "nt", reason="needs Chromium")]


class Browser:
    def __init__(self, process):
        self._process, self._numbers, self._session = process, itertools.count(), {}
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", flatten=True, **target)

    def call(self, method, **params):
        number = next(self._numbers)
        message = {"id": number, "method": method, "params": params} | self._session
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        return self.until(lambda answer: answer.get("id") == number)["result"]

    def until(self, is_awaited):
        letters = iter(lambda: self._process.stdout.read(1), b"")
        while not is_awaited(message := json.loads(b"".join(itertools.takewhile(b"\0".__ne__, letters)))):
            pass
        return message

    def value(self, expression):
        return self.call("Runtime.evaluate", expression=expression, returnByValue=True)["result"]["value"]

    def click(self, selector, text=""):
        place = self.value(
            f"[...document.querySelectorAll({selector!r})].filter(it => it.textContent == {text!r}).map(it => {{"
            "it.scrollIntoView({block: 'center'}); const box = it.getBoundingClientRect();"
            "return {x: box.x + box.width / 2, y: box.y + box.height / 2}})[0]"
        )
        for type in ("mousePressed", "mouseReleased"):
            self.call("Input.dispatchMouseEvent", type=type, button="left", clickCount=1, **place)

    def layers(self):
        shown = "[...document.querySelectorAll('section tbody tr')].filter(row => row.offsetHeight)"
        return self.value(f"{shown}.map(row => row.cells[1].textContent)")


@pytest.fixture
def page(tmp_path):
    model = graph(tmp_path, source((3, 4, 4)), *(f"ReLU {name} x>{name}" for name in FIGURES))
    [run] = layerscope.profile(model, configs="reference", runs=1).runs
    rows = zip(run.steps[1:], FIGURES.values(), strict=False)
    steps = tuple(replace(step, time_ms=time, rel_error=error) for step, (time, error) in rows)
    write_page(layerscope.Report((replace(run, steps=steps),)), tmp_path / "report.html")
    flags = ["headless", "remote-debugging-pipe", f"user-data-dir={tmp_path / 'profile'}", *QUIET.split()]
    flags += ["no-sandbox"] * (os.geteuid() == 0)
    command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >&2', "sh", CHROMIUM, *(f"--{flag}" for flag in flags)]
    with subprocess.Popen(command, bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        browser = Browser(process)
        browser.call("Page.enable")
        browser.call("Page.navigate", url=(tmp_path / "report.html").as_uri())
        while browser.value("location.protocol + document.readyState") != "file:complete":
            pass
        yield browser  # it ends when its pipe is closed


@pytest.mark.parametrize(
    ("heading", "first", "second"),
    [
        ("Time", "b9 b10 a B2", "a b10 b9 B2"),
        ("Error", "b9 b10 a B2", "a b10 b9 B2"),
        ("Layer", "a B2 b9 b10", "b10 b9 B2 a"),
        ("#", "b10 b9 B2 a", "a B2 b9 b10"),
    ],
)
def test_a_heading_sorts_both_ways_with_empty_cells_last(page, heading, first, second):
    for order in (first, second):
        page.click("section th", heading)
        assert page.layers() == order.split()


def test_the_filter_takes_words_from_any_text_column(page):
    page.click("input")
    for typed, layers in (("B", "b10 b9 B2"), (" ", "b10 b9 B2"), ("relu b1", "b10"), ("?", "")):
        page.call("Input.insertText", text=typed)
        assert page.layers() == layers.split()
    assert page.value("document.querySelector('output').textContent") == "0 of 4 steps"
