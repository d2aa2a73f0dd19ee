"""One list of places and engines: this machine's, attached phones, and devices that the user has named."""

from collections.abc import Iterator
from dataclasses import replace

from PySide6.QtWidgets import QInputDialog

from ...engine.config import ENGINES, LOCAL, NCNN, Config, engines_with
from ...engine.runners.ncnn.transport import Place
from ...engine.support.errors import InputError
from ..session import tasks
from ..session.choices import device_of
from ..session.devices import run_on
from ..session.session import Session
from ..widgets.guard import guarded
from ..widgets.theme import tooltip
from .choice_box import BETWEEN, Choice, ChoiceBox

_HERE, _ANOTHER = "This machine", "Another machine, by ssh…"


@guarded
class RunOn(ChoiceBox):
    """The list of where to run. Each value is a `Config` with only an engine, a place and a device."""

    def __init__(self, session: Session) -> None:
        super().__init__("Run on", 20)
        self.session = session
        self.activated.connect(self._choose)

    def showPopup(self) -> None:
        self.session.state.ask("places", tasks.places, done=self.session.state.set_places)  # a phone may be new
        super().showPopup()

    def refresh(self) -> None:
        config, is_open = self.session.config, self.view().isVisible()
        current = Config(config.engine, device=config.device, on=config.on)
        choices = [*self._choices(), (_ANOTHER, None, "")]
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
        places = {place.on: place for place in state.places}
        for on in [*sorted(state.chosen_places), *(entry.config.on for entry in state.runs if entry.config)]:
            places.setdefault(on, Place(on, on.removeprefix("ssh:")))
        for place in (place for place in places.values() if place.on != LOCAL):
            for engine in engines_with("on"):
                yield from self._of(engine, place)

    def _of(self, engine: str, place: Place) -> Iterator[Choice]:
        """Yields the choices for an engine in a place: one for each device, if it has several."""
        found = [device for device in self.session.state.devices if (device.engine, device.on) == (engine, place.on)]
        plain = Config(engine, on=place.on)
        if len(found) > 1:
            for at, device in enumerate(found):
                yield device.name + BETWEEN + engine, replace(plain, device=device.index if at else None), ""
        elif found and found[0].software and place.on == LOCAL:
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
        if isinstance(target := self.values[position] or self._ask_for_host(), Config):
            run_on(self.session, target)
            self.session.rerun()
        self.refresh()

    def _ask_for_host(self) -> Config | None:
        host, accepted = QInputDialog.getText(self, "Run on Another Machine", "Its name for ssh, such as pi@board:")
        try:
            if accepted and (host := host.strip().removeprefix("ssh ").strip()):
                return Config.parse(f"{NCNN.name},on=ssh:{host}")
        except InputError as error:
            self.session.report(error)
        return None
