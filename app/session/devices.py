"""Finds this machine's devices, connects to others, and adds versions of ncnn."""

from dataclasses import replace

from ...engine.config import LOCAL, NCNN_VULKAN, VULKAN, Config
from ...engine.ir.backend import Device
from ...engine.runners.ncnn.options import DROPPED
from ...engine.runners.ncnn.versions import LAST_WITH_IMAGES
from ...engine.support.errors import Error
from . import tasks
from .choices import serves
from .jobs import nothing
from .session import Notice, Session
from .state import State


def find_devices(session: Session) -> None:
    """The search runs in the second worker, so that no model waits for a driver to load."""
    state = session.state

    def found(devices: list[Device]) -> None:
        is_first_start = not session.settings.geometry and session.config == Config()
        wanted = VULKAN.name if is_first_start else session.config.engine
        state.set_devices([*devices, *(device for device in state.devices if device.on != LOCAL or device.version)])
        session.choose(session.config)
        if session.config.on == LOCAL and (reason := session.unavailable.get(wanted)):
            session.posted.emit(Notice("devices", "info", f"Models run on {session.config.engine} for now. {reason}"))

    state.ask("unavailable", tasks.unavailable, done=session.unavailable.update, failed=nothing)
    state.ask("devices", tasks.devices, done=found)
    find_places(state)
    session.config_changed.connect(lambda: _find_devices_of_version(session))


def _find_devices_of_version(session: Session) -> None:
    """Learns what the chosen version of ncnn can do on both its engines, if that is not known."""
    state, version = session.state, session.config.version

    def found(devices: list[Device]) -> None:
        if devices:
            state.set_devices([*(x for x in state.devices if x.version != version), *devices])
            session.choose(session.config)

    if version and not any(device.version == version for device in state.devices):
        state.ask("version", tasks.devices_of, version, done=found, failed=nothing)


def find_places(state: State) -> None:
    """Lists the other machines and the added versions of ncnn. It connects to none."""
    state.ask("places", tasks.places, done=state.set_places)
    state.ask("versions", tasks.versions, done=state.set_versions)


def run_on(session: Session, target: Config) -> None:
    """Chooses `target`'s engine, place, version and device. Another ncnn is asked at once what it can do."""
    state = session.state

    def connected(found: list[Device]) -> None:
        state.set_devices([*(x for x in state.devices if not serves(x, target)), *found])
        session.choose(session.config)
        state.notified.emit(f"Connected: {found[0].name}")

    def failed(error: Error) -> None:
        session.report(error, {"Try again": lambda: run_on(session, target)})

    state.chosen_places.add(target.on)
    session.choose(
        replace(session.config, engine=target.engine, on=target.on, device=target.device, version=target.version)
    )
    session.withdrawn.emit("error")
    if target.on != LOCAL or target.version:
        state.work("Connecting", tasks.devices_on, target, done=connected, failed=failed)


def add_version(session: Session, target: Config) -> None:
    """Downloads `target`'s version of ncnn unless it is there, and then runs on it."""

    def added(versions: list[int]) -> None:
        session.state.set_versions(versions)
        run_on(session, target)
        session.rerun()

    def failed(error: Error) -> None:
        session.report(error, {"Try again": lambda: add_version(session, target)})

    session.state.work(f"Adding ncnn {target.version}", tasks.add_version, target.version, done=added, failed=failed)


def offer_older_ncnn(session: Session, setting: str) -> None:
    """Offers the last ncnn that has a setting, if the user has had to turn to our own engine for it."""
    if setting not in DROPPED or session.config.engine != VULKAN.name:
        return

    def accept() -> None:
        session.withdrawn.emit("version")
        add_version(session, Config(NCNN_VULKAN.name, version=LAST_WITH_IMAGES))

    verb = "Use" if LAST_WITH_IMAGES in session.state.versions else "Download"
    text = f"{setting} runs on Layerscope's own engine. The last ncnn that has it is {LAST_WITH_IMAGES}."
    session.posted.emit(Notice("version", "info", text, {f"{verb} ncnn {LAST_WITH_IMAGES}": accept}))
