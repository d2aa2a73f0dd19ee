"""What is wrong with the model's files, and what the current run found. Each card leads to its layer."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QScrollArea, QWidget

from ...engine.results.run import Finding, Importance
from ...engine.support.errors import Problem, Remedy, Severity
from ...engine.support.phrases import counted
from ..session import improving
from ..session.session import Session
from ..widgets.controls import (
    ClickableFrame,
    Placeholder,
    ShortLabel,
    View,
    button,
    column,
    frame,
    label,
    picture,
    row,
    set_role,
)

_AT_FIRST = 8
_AT_A_TIME = 20
_LONGEST_TEXT = 900
_ICONS = {Importance.SERIOUS: "error", Importance.NOTABLE: "warning", Importance.ORDINARY: "info"}


@dataclass(frozen=True)
class Item:
    """A problem or a finding, as its card shows it."""

    icon: str
    headline: str
    detail: str
    layer_index: int | None
    remedy: Remedy | None
    fixable: bool = False
    place: str = ""
    is_ordinary: bool = False


def short_place(problem: Problem) -> str:
    return replace(problem, file=Path(problem.file).name).place


def _breakable(text: str) -> str:
    """Lets long words wrap, since a layer's name may be wider than the panel."""
    return re.sub(r"\S{26}(?=\S{4})", "\\g<0>\N{ZERO WIDTH SPACE}", text[:_LONGEST_TEXT])


def _problem_item(problem: Problem) -> Item:
    contrast = f"Expected {problem.expected}; found {problem.found}." if problem.expected and problem.found else ""
    said = problem.found in problem.message
    advice = " ".join(filter(None, ["" if said else contrast, problem.advice]))
    icon, place = problem.severity.value, short_place(problem)
    return Item(icon, problem.message, advice, problem.layer_index, problem.remedy, place=place)


def _finding_item(finding: Finding) -> Item:
    return Item(
        _ICONS[finding.importance],
        finding.headline,
        finding.detail,
        finding.layer_index,
        finding.remedy,
        finding.fixable,
        is_ordinary=finding.importance is Importance.ORDINARY,
    )


class Findings(View):
    def __init__(self, session: Session, add_plugin: Callable[[], object]) -> None:
        super().__init__(session.state, session.state.runs_changed)
        self.session = session
        self._remedies: dict[Remedy, tuple[str, Callable[[], object]]] = {
            Remedy.OPTIMIZE: ("Optimize", partial(improving.optimize, session)),
            Remedy.TUNE: ("Make It Faster…", partial(session.remedy_wanted.emit, Remedy.TUNE)),
            Remedy.QUANTIZE: ("Quantize…", partial(session.remedy_wanted.emit, Remedy.QUANTIZE)),  # in saved reports
            Remedy.PLUGIN: ("Add a plugin…", add_plugin),
        }
        self.cards: list[ClickableFrame] = []
        self._limit, self._in_banner = _AT_FIRST, False
        self.ordinary_line: ClickableFrame | None = None
        self._shows_ordinary = False
        self.scroll_area = QScrollArea(widgetResizable=True)
        self.scroll_area.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        set_role(self.scroll_area, "panel")
        self.setLayout(column(self.scroll_area))
        self.state.graph_changed.connect(lambda: setattr(self, "_limit", _AT_FIRST))

    def items(self) -> list[Item]:
        """Returns the errors in the files, then the run's findings, then the warnings about the files."""
        model, current = self.state.model, self.state.current
        problems = model.problems if model else ()
        return [
            *(_problem_item(problem) for problem in problems if problem.severity is Severity.ERROR),
            *map(_finding_item, current.run.findings if current else ()),
            *(_problem_item(problem) for problem in problems if problem.severity is not Severity.ERROR),
        ]

    def note_banner(self, shown: bool) -> None:
        """Notes whether a banner spells out the first error, so that its card does not repeat it."""
        if shown != self._in_banner:
            self._in_banner = shown
            self.invalidate()

    def refresh(self) -> None:
        items = self.items()
        fixable = next((item for item in items if item.fixable), None)
        pressing = [item for item in items if not item.is_ordinary]
        ordinary = [item for item in items if item.is_ordinary]
        self.cards = [self._card(x, self._in_banner and x is items[0], x is fixable) for x in pressing[: self._limit]]
        parts: list[QWidget] = [*self.cards]
        if rest := len(pressing) - len(self.cards):
            parts.append(button(f"Show more ({rest:,} left)", self._show_more, "link"))
        if not pressing and ordinary:
            parts.append(frame(row(label("Nothing needs attention", "heading"), margins=(4, 4, 4, 0))))
        self.ordinary_line = self._ordinary_line(len(ordinary)) if ordinary else None
        if self.ordinary_line:
            parts.append(self.ordinary_line)
        if self._shows_ordinary:
            cards = [self._card(item, False, item is fixable) for item in ordinary]
            self.cards += cards
            parts += cards
        content: QWidget
        if items:
            content = frame(column(*parts, None, spacing=6, margins=(8, 8, 8, 8)), "panel")
        elif self.state.current:
            content = Placeholder("Nothing to report", "This run found no fault and no waste.")
        else:
            content = Placeholder("No problem in the files", "A run adds what it finds about accuracy and speed.")
        if old := self.scroll_area.takeWidget():
            old.deleteLater()  # one of its buttons may be the caller
        self.scroll_area.setWidget(content)

    def _ordinary_line(self, count: int) -> ClickableFrame:
        text, arrow = counted(count, "ordinary finding"), picture("down" if self._shows_ordinary else "right", 14)
        inside = row(arrow, label(text, "muted"), None, spacing=4, margins=(2, 4, 4, 4))
        line = ClickableFrame(inside, self.toggle_ordinary)
        line.setAccessibleName(text)
        set_role(line, "fold")
        return line

    def toggle_ordinary(self) -> None:
        had_focus = self.ordinary_line is not None and self.ordinary_line.hasFocus()
        self._shows_ordinary = not self._shows_ordinary
        self._refresh_in_place()
        if had_focus and self.ordinary_line:
            self.ordinary_line.setFocus()

    def _show_more(self) -> None:
        self._limit += _AT_A_TIME
        self._refresh_in_place()

    def _refresh_in_place(self) -> None:
        scrolled = self.scroll_area.verticalScrollBar().value()
        self.refresh()
        self.scroll_area.verticalScrollBar().setValue(scrolled)

    def _card(self, item: Item, in_banner: bool, offers_fix: bool) -> ClickableFrame:
        body = column(label("The error above" if in_banner else _breakable(item.headline), wrap=True), spacing=4)
        if item.detail and not in_banner:
            body.addWidget(label(_breakable(item.detail), "caption", wrap=True))
        if item.place:
            body.addWidget(ShortLabel(item.place, "caption", Qt.TextElideMode.ElideLeft))
        if offers_fix:
            tip = "Find the fewest layers to keep in fp32, and run again with them masked"
            fix = button("Fix with masks", partial(improving.fix, self.session), "primary", tip)
            fix.setEnabled(bool(self.state.spec and self.state.current and self.state.current.run.subject))
            body.addLayout(row(fix, None, margins=(0, 2, 0, 0)))
        if item.remedy and self.state.spec:
            body.addLayout(row(button(*self._remedies[item.remedy]), None, margins=(0, 2, 0, 0)))
        inside = row(column(picture(item.icon), None), body, margins=(9, 8, 9, 8), grows=body)
        card = ClickableFrame(inside, partial(self._go_to, item.layer_index))
        if item.layer_index is None:
            card.unsetCursor()
            set_role(card, "note")
        return card

    def _go_to(self, index: int | None) -> None:
        if self.state.model and index is not None and 0 <= index < len(self.state.model.layers):
            self.state.select(index)
