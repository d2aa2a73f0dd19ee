"""One list of places and engines: this machine's, versions of ncnn, attached phones, and named devices."""

from collections.abc import Iterator
from dataclasses import replace

from PySide6.QtWidgets import QInputDialog

from ...engine.config import ENGINES, LOCAL, NCNN, NCNN_VULKAN, Config, engines_with, parse_release
from ...engine.runners.ncnn.transport import Place
from ...engine.runners.ncnn.versions import LAST_WITH_IMAGES
from ...engine.support.errors import InputError
from ..session.choices import device_of, serves
from ..session.devices import add_version, find_places, run_on
from ..session.session import Session
from ..widgets.guard import guarded
from ..widgets.theme import tooltip
from .choice_box import BETWEEN, Choice, ChoiceBox

_HERE = "This machine"
_ANOTHER_MACHINE, _ANOTHER_VERSION = "Another machine, by ssh…", "Another version of ncnn…"


@guarded
class RunOn(ChoiceBox):
    """The list of where to run. A value is a `Config` with only an engine, a place, a version and a device."""

    def __init__(self, session: Session) -> None:
        super().__init__("Run on", 20)
        self.session = session
        self.activated.connect(self._choose)

    def showPopup(self) -> None:
        find_places(self.session.state)  # a phone may be new
        super().showPopup()

    def refresh(self) -> None:
        config, is_open = self.session.config, self.view().isVisible()
        current = Config(config.engine, device=config.device, on=config.on, version=config.version)
        choices = [*self._choices(), *((text, text, "") for text in (_ANOTHER_MACHINE, _ANOTHER_VERSION))]
        device = device_of(config, self.session.state.devices)
        offered = any(value == current for _, value, _ in choices)
        self.offer(choices, current if offered else replace(current, device=None))
        details = (f"{name}: {value}" for name, value in device.details.items()) if device else ()
        self.setToolTip(tooltip(*details, title=device.name) if device else tooltip(config.traits.summary))
        if is_open:
            super().showPopup()  # in its new size

    def why_not(self, engine: str) -> str:
        """Returns why this machine cannot run an engine, or "" if it can."""
        here = [device.engine for device in self.session.state.devices if device.on == LOCAL]
        if not here or engine not in ENGINES or engine in here:
            return ""
        return self.session.unavailable.get(engine, "This machine has no device for it.")

    def _choices(self) -> Iterator[Choice]:
        for engine in ENGINES:
            yield from self._of(engine, Place(LOCAL, _HERE, self.why_not(engine)))
        state = self.session.state
        configs = [self.session.config, *(entry.config for entry in state.runs if entry.config)]
        for version in sorted({*state.versions, *(x.version for x in configs if x.version)}, reverse=True):
            remark = "" if self._has(version) else " (not added)"
            for engine in engines_with("version"):
                yield from self._of(engine, Place(LOCAL, f"Version {version}{remark}"), version)
        places = {place.on: place for place in state.places}
        for on in [*sorted(state.chosen_places), *(entry.config.on for entry in state.runs if entry.config)]:
            places.setdefault(on, Place(on, on.removeprefix("ssh:")))
        for place in (place for place in places.values() if place.on != LOCAL):
            for engine in engines_with("on"):
                yield from self._of(engine, place)

    def _has(self, version: int) -> bool:
        """Whether a release has been added, or has turned out to be the installed one."""
        state = self.session.state
        return version in state.versions or any(device.version == version for device in state.devices)

    def _of(self, engine: str, place: Place, version: int | None = None) -> Iterator[Choice]:
        """Yields the choices for an engine in a place: one for each device, if it has several."""
        plain = Config(engine, on=place.on, version=version)
        found = [device for device in self.session.state.devices if serves(device, plain)]
        if len(found) > 1:
            for at, device in enumerate(found):
                yield device.name + BETWEEN + engine, replace(plain, device=device.index if at else None), ""
        elif found and found[0].software and place.on == LOCAL and not version:
            yield "Software GPU" + BETWEEN + engine, plain, ""  # short enough to be read in the toolbar
        else:
            # Another machine can always be chosen: its problem may be gone, and if not, the error gives advice.
            refusal = place.problem if place.on == LOCAL else ""
            remark = ""
            if place.problem:
                remark = "" if refusal else " (not ready)"
            elif found and found[0].emulated:
                remark = " (emulated)"
            elif found and found[0].software:
                remark = " (software)"
            yield place.label + remark + BETWEEN + engine, plain, refusal

    def _choose(self, position: int) -> None:
        target = self.values[position]
        try:
            if target == _ANOTHER_MACHINE:
                self._ask_for_host()
            elif not isinstance(target, Config):
                self._ask_for_version(NCNN_VULKAN.name if self.session.config.on_gpu else NCNN.name, LAST_WITH_IMAGES)
            elif target.version and not self._has(target.version):  # a report may name it, so the user must agree
                self._ask_for_version(target.engine, target.version)
            else:
                self._run_on(target)
        except InputError as error:
            self.session.report(error)
        self.refresh()

    def _run_on(self, target: Config) -> None:
        run_on(self.session, target)
        self.session.rerun()

    def _ask_for_host(self) -> None:
        host, accepted = QInputDialog.getText(self, "Run on Another Machine", "Its name for ssh, such as pi@board:")
        if accepted and (host := host.strip().removeprefix("ssh ").strip()):
            self._run_on(Config.parse(f"{NCNN.name},on=ssh:{host}"))

    def _ask_for_version(self, engine: str, proposed: int) -> None:
        question = "The date of the release that pip is to download:"
        text, accepted = QInputDialog.getText(self, "Add a Version of ncnn", question, text=str(proposed))
        if accepted and text.strip():
            add_version(self.session, Config(engine, version=parse_release(text.strip())))
