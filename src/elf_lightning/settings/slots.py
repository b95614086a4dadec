"""Settings that take an object, and writing objects back as settings."""

from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from functools import partial
from pathlib import PurePath
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from elf_lightning.runtime.configurable import Configurable
from elf_lightning.settings.classes import NO_DEFAULT, Parameter, name_of, parameters
from elf_lightning.settings.mappings import Settings

PLAIN = (bool, int, float, str, NoneType)


def members(kind: Any) -> tuple[Any, ...]:
    """The types of a union, or the one type."""
    kind = get_args(kind)[0] if get_origin(kind) is Annotated else kind
    if get_origin(kind) in (Union, UnionType):
        return tuple(part for member in get_args(kind) for part in members(member))
    return (kind,)


@dataclass(frozen=True)
class Slot:
    """A setting that takes an instance of `base`, or with `passed` a factory that gets that many arguments later."""

    base: type
    passed: int | None = None

    @staticmethod
    def of(kind: Any) -> "Slot | None":
        if get_origin(kind) is Callable and isinstance(made := get_args(kind)[1], type) and made is not Any:
            return Slot(made, len(get_args(kind)[0]) if isinstance(get_args(kind)[0], list) else 0)
        is_object = isinstance(kind, type) and kind is not Any and kind.__module__ != "builtins"
        return Slot(kind) if is_object and not issubclass(kind, PurePath) else None

    def parameters(self, cls: Any) -> dict[str, Parameter]:
        return dict(list(parameters(cls).items())[self.passed or 0 :])

    def is_named(self, cls: type) -> bool:
        """Whether settings state the class. A plain group of settings needs no name."""
        return not (cls is self.base and is_dataclass(cls))


def default_of(parameter: Parameter) -> Any:
    """`Annotated[Base | None, Class] = None` stands for a new `Class()`, where no instance may be shared."""
    if get_origin(parameter.kind) is Annotated and parameter.default is None:
        return get_args(parameter.kind)[1]
    return parameter.default


def class_and_arguments(value: Any) -> tuple[Any, dict[str, Any]]:
    """What an object, a class or a `partial` was made from, as far as it can be known."""
    if isinstance(value, partial):
        # LightningCLI binds the class to functions that call it.
        cls = next((part for part in (value.func, *value.args) if isinstance(part, type)), value.func)
        return cls, dict(value.keywords)
    if isinstance(value, type) or hasattr(value, "__qualname__"):
        return value, {}
    if is_dataclass(value):
        return type(value), {field.name: getattr(value, field.name) for field in fields(value) if field.init}
    return type(value), value.given_arguments() if isinstance(value, Configurable) else {}


def describe(value: Any, kind: Any = Any) -> Any:
    """The settings that build this value again, with every default spelled out so that a later one changes nothing."""
    if isinstance(value, PLAIN):
        return value
    if isinstance(value, PurePath):
        return str(value)
    if isinstance(value, list | tuple):
        return [describe(part) for part in value]
    if isinstance(value, dict):
        return {str(name): describe(part) for name, part in value.items()}
    cls, given = class_and_arguments(value)
    slot = next(filter(None, map(Slot.of, members(kind))), Slot(object))
    return ({"class_path": name_of(cls)} if slot.is_named(cls) else {}) | arguments(slot.parameters(cls), given)


def arguments(taken: dict[str, Parameter], given: dict[str, Any]) -> Settings:
    values = {name: default_of(Parameter(p.kind, given.get(name, p.default))) for name, p in taken.items()}
    return {name: describe(value, taken[name].kind) for name, value in values.items() if value is not NO_DEFAULT}


def default_classes(settings: Settings) -> Settings:
    """Only the `class_path` entries of these settings."""
    parts = {name: default_classes(part) for name, part in settings.items() if isinstance(part, dict)}
    named = {"class_path": settings["class_path"]} if "class_path" in settings else {}
    return named | {name: part for name, part in parts.items() if part}
