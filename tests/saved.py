"""For files that an earlier release saved."""


def holds(new, old):
    """Whether the JSON value `new` is `old`, perhaps with more keys."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    return len(new) == len(old) and all(map(holds, new, old)) if isinstance(old, list) else new == old
