"""Objects that remember their arguments, so that a checkpoint can say how to build them again."""

import inspect
from typing import Any, Self


class Configurable:
    """Records the arguments that it was created with. A subclass needs no code for that."""

    _given: tuple[tuple[Any, ...], dict[str, Any]]

    def __new__(cls, *positional: Any, **named: Any) -> Self:
        self = super().__new__(cls)
        object.__setattr__(self, "_given", (positional, named))  # a frozen dataclass refuses plain assignment
        return self

    def given_arguments(self) -> dict[str, Any]:
        """The arguments that the caller stated, by name, without any default."""
        positional, named = self._given
        names = list(inspect.signature(type(self).__init__).parameters)[1:]
        return dict(zip(names, positional, strict=False)) | named
