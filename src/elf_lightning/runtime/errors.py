"""The error that users see as one message, and the checks that raise it."""

import math

from elf_lightning.runtime.limits import MOST


class ElfError(ValueError):
    """A fault in the user's input or surroundings. The command line prints it without a traceback."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise ElfError(message)


def require_within(low: float, high: float, /, **settings: float | None) -> None:
    """Refuse a setting outside [low, high] or above its limit. A setting that is None is unset, and passes."""
    for name, value in settings.items():
        if value is not None and value > MOST.get(name, math.inf):
            raise ElfError(f"{name} is {value:,}, and the limit is {MOST[name]:,}.")
        if value is not None and not (low <= value <= high and abs(value) != math.inf):
            bounds = f"at least {low}" if high == math.inf else f"between {low} and {high}"
            raise ElfError(f"{name} must be {bounds}, not {value}.")


def require_at_least(low: float, /, **settings: float | None) -> None:
    require_within(low, math.inf, **settings)


def require_positive(**settings: float | None) -> None:
    for name, value in settings.items():
        require(value is None or 0 < value < math.inf, f"{name} must be above 0, not {value}.")


def first_line(error: BaseException) -> str:
    """A library's error, short enough to quote as the cause in one of ours."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
