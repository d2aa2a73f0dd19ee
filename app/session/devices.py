"""Finds this machine's devices, and connects to others."""

from dataclasses import replace

from ...engine.config import LOCAL, VULKAN, Config
from ...engine.ir.backend import Device
from ...engine.support.errors import Error
from . import tasks
from .jobs import nothing
from .session import Notice, Session


def find_devices(session: Session) -> None:
    """The search runs in the second worker, so that no model waits for a driver to load."""
    state = session.state

    def found(devices: list[Device]) -> None:
        is_first_start = not session.settings.geometry and session.config == Config()
        wanted = VULKAN.name if is_first_start else session.config.engine
        state.set_devices([*devices, *(device for device in state.devices if device.on != LOCAL)])
        session.choose(session.config)
        if session.config.on == LOCAL and (reason := session.unavailable.get(wanted)):
            session.posted.emit(Notice("devices", "info", f"Models run on {session.config.engine} for now. {reason}"))

    state.ask("unavailable", tasks.unavailable, done=session.unavailable.update, failed=nothing)
    state.ask("devices", tasks.devices, done=found)
    state.ask("places", tasks.places, done=state.set_places)


def run_on(session: Session, target: Config) -> None:
    """Chooses `target`'s engine, place and device. Another machine is asked at once what it can do."""
    state = session.state

    def connected(found: list[Device]) -> None:
        state.set_devices([*(x for x in state.devices if (x.engine, x.on) != (target.engine, target.on)), *found])
        session.choose(session.config)
        state.notified.emit(f"Connected: {found[0].name}")

    def failed(error: Error) -> None:
        session.report(error, {"Try again": lambda: run_on(session, target)})

    state.chosen_places.add(target.on)
    session.choose(replace(session.config, engine=target.engine, on=target.on, device=target.device))
    session.withdrawn.emit("error")
    if target.on != LOCAL:
        state.work("Connecting", tasks.devices_on, target, done=connected, failed=failed)
