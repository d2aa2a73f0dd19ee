"""For files that an earlier release saved."""

from layerscope.engine.results.upgrade import upgraded_run, upgraded_spec


def holds(new, old):
    """Whether the JSON value `new` is `old`, perhaps with more keys, and with its runs and specs upgraded."""
    if isinstance(old, dict) and old.keys() >= {"path", "plugins", "inputs"}:
        old = {key: value for key, value in upgraded_spec(old).items() if key != "implied"}
    if isinstance(old, dict) and old.keys() >= {"config", "steps"}:
        old = upgraded_run(old) | {key: old[key] for key in old.keys() & {"subject"}}  # which is upgraded in its turn
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    return len(new) == len(old) and all(map(holds, new, old)) if isinstance(old, list) else new == old
