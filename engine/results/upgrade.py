"""Brings what earlier releases saved into today's form. No other code knows how they differed."""

from collections.abc import Sequence
from typing import Any

from ..config import CPU
from .run import Kind, Step

Document = dict[str, Any]

_BUSY_SHARE, _BUSY_MS = 0.25, 2


def upgraded_run(run: Document) -> Document:
    """Returns a saved run as this release would have written it."""
    run = {"software": "software driver" in str(run.get("device")), **run}
    if fingerprint := run.pop("fingerprint", None):  # a run had only one, of its first input
        inputs = run.get("inputs") or [{"name": "", "output_error": run.get("output_error")}]
        if isinstance(inputs, list) and isinstance(inputs[0], dict):
            run["inputs"] = [inputs[0] | {"fingerprint": fingerprint}, *inputs[1:]]
    if isinstance(run.get("subject"), dict):
        run["subject"] = upgraded_spec(run["subject"])
    return run


def was_busy(steps: Sequence[Step]) -> bool:
    """Whether a run was disturbed, for a report that does not say: much time lies between the CPU engine's steps."""
    if not steps or steps[-1].kind is not Kind.OTHER or steps[-1].engine != CPU.name:
        return False
    return (steps[-1].time_share or 0) > _BUSY_SHARE and (steps[-1].time_ms or 0) > _BUSY_MS


def upgraded_settings(settings: Document) -> Document:
    """Returns the window's settings as this release would have written them."""
    if not isinstance(models := settings.get("models"), list):
        return settings
    return settings | {"models": [upgraded_spec(spec) if isinstance(spec, dict) else spec for spec in models]}


def upgraded_spec(spec: Document) -> Document:
    """Returns a saved `Spec` as this release would have written it.

    The first release made up only noise, always antialiased images, and wrote a seed of 0 for "not given". The second
    kept those defaults in a list of their own, `implied`.
    """
    inputs, implied = spec.get("inputs"), spec.get("implied")
    if not (isinstance(inputs, list) and all(isinstance(given, dict) for given in inputs)):
        return spec  # reading it names the damage
    if "more_inputs" not in spec:
        implied = [{"seed": 0, "antialias": any(given.get("file") for given in inputs)}]
    if not (implied and isinstance(implied, list)):
        return spec
    return spec | {"inputs": [*implied, *(given | {"seed": given.get("seed") or None} for given in inputs)]}
