"""Keeps exceptions out of Qt.

PySide leaves an exception from an overridden method pending while Qt carries on, and the next call into Python can
then crash the process, with the user's runs in it.
"""

import sys
from collections.abc import Callable
from functools import wraps
from inspect import isfunction
from typing import Any, TypeVar

Class = TypeVar("Class", bound=type)


def overrides(cls: type) -> list[str]:
    """The methods of `cls` that replace one of Qt's or pyqtgraph's."""
    foreign = [base for base in cls.__mro__ if base.__module__.startswith(("PySide6", "pyqtgraph"))]
    own = (name for name, member in vars(cls).items() if isfunction(member) and not name.startswith("_"))
    return [name for name in own if any(name in vars(base) for base in foreign)]


def guarded(cls: Class) -> Class:
    """An override that fails tells `sys.excepthook`, and returns an empty value of its declared type."""
    for name in overrides(cls):
        setattr(cls, name, _guard(getattr(cls, name)))
    return cls


def _guard(method: Callable[..., Any]) -> Callable[..., Any]:
    returned = method.__annotations__["return"]

    @wraps(method)
    def call(*arguments: Any, **options: Any) -> Any:
        try:
            return method(*arguments, **options)
        except Exception as error:
            sys.excepthook(type(error), error, error.__traceback__)
            return None if returned in (None, Any) else returned()

    return call
