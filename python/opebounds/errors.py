"""The errors that opebounds raises."""

from __future__ import annotations

from collections.abc import Hashable, Iterable


class InputError(ValueError):
    """An argument or file cannot be used. The message says which, where and why."""


class TooSlowError(InputError):
    """The exact search would take hours, as it can when the context has many columns."""

    def __str__(self) -> str:
        return (
            f"the exact search would take about {self.args[0]:.0f} hours, because it must compare "
            'nearly every pair of rows. method="nearest" gives valid, wider bounds in near-linear '
            "time; fewer context columns would also help"
        )


class NewActionsError(InputError):
    """A policy takes actions that the log does not list."""

    def __init__(self, message: str, labels: tuple[Hashable, ...]) -> None:
        super().__init__(message, labels)
        self.labels = labels

    def __str__(self) -> str:
        return str(self.args[0])


class InfeasibleError(ValueError):
    """The outcome model is steeper than the Lipschitz constant allows."""

    def __init__(self, message: str, smallest_lipschitz: float) -> None:
        super().__init__(message, smallest_lipschitz)
        self.smallest_lipschitz = smallest_lipschitz

    def __str__(self) -> str:
        return str(self.args[0])


def printable(name: object) -> str:
    """Users' text as it is, or escaped if it holds characters that a terminal would obey."""
    return str(name) if str(name).isprintable() else repr(str(name))


def listing(names: Iterable[object], most: int = 8) -> str:
    """The first few names, for a message."""
    shown = [repr(name) for name in names]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most} more" if shown[most:] else "")


def unknown(what: str, name: object, known: Iterable[object]) -> InputError:
    """The error for a name that is not among the known ones, with the nearest that is."""
    import difflib

    spellings = {str(option).casefold(): option for option in known}
    near = difflib.get_close_matches(str(name).casefold(), spellings, n=1)
    if near:
        return InputError(f"{what} {name!r}; did you mean {spellings[near[0]]!r}?")
    return InputError(f"{what} {name!r}; expected one of {listing(spellings.values())}")


def wrong_type(name: str, value: object, expected: str) -> InputError:
    return InputError(f"{name} is of type {type(value).__name__}; expected {expected}")
