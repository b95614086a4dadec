"""From plain settings to objects. A class's signature says which settings there are, and of what type.

jsonargparse reads each single value by its type. Classes are found here instead, since it imports whichever one a value
names, and its list of allowed imports holds for the whole process. A stored model must import nothing.
"""

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, is_dataclass
from difflib import get_close_matches
from functools import cache, partial
from pathlib import Path, PurePath
from types import NoneType
from typing import Any, Literal, NamedTuple, get_args, get_origin

from jsonargparse import ArgumentError, ArgumentParser

from elf_lightning.runtime.errors import ElfError, first_line, require
from elf_lightning.settings.classes import NO_DEFAULT, Parameter, find_class, is_ours, name_of
from elf_lightning.settings.mappings import Settings, merge
from elf_lightning.settings.slots import PLAIN, Slot, arguments, default_of, describe, members

_WORDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text", NoneType: "null"}


class Parsed(NamedTuple):
    """A value, and the complete plain settings that give it."""

    value: Any
    settings: Any


class _OtherType(Exception):
    """The value is not of this type. It may be of another in the same union."""


@dataclass(frozen=True)
class Parser:
    """`trusted` holds the names that the user gave. Only those may import a module."""

    trusted: Collection[str] = ()

    def parse(self, kind: Any, value: Any, key: str, default: Any = None) -> Parsed:
        # A flag's "2" or "true" is read as text only where nothing else fits, and a name is a class only after text.
        order = sorted(members(kind), key=lambda m: 2 if Slot.of(m) else 1 if m in (str, Path) else 0)
        for member in order:
            with suppress(_OtherType):
                return self._as(member, value, key, default)
        expected = " or ".join(dict.fromkeys(map(_in_words, order)))
        raise ElfError(f"{key} must be {expected}, not {'null' if value is None else repr(value)[:80]}.")

    def arguments(self, taken: dict[str, Parameter], stated: Any, key: str) -> Parsed:
        """The keyword arguments for a class that takes these parameters."""
        prefix = f"{key}." if key else ""
        require(isinstance(stated, dict), f"{key} must be a mapping of settings, not {stated!r}.")
        require_known(stated, taken, prefix)
        parsed = {
            name: self.parse(taken[name].kind, value, prefix + name, default_of(taken[name]))
            for name, value in stated.items()
        }
        settings = arguments(taken, {}) | {name: item.settings for name, item in parsed.items()}
        return Parsed({name: item.value for name, item in parsed.items()}, settings)

    def find(self, name: Any, kinds: tuple[type, ...], key: str) -> type:
        try:
            return find_class(str(name), kinds, self.trusted)
        except ElfError as error:
            raise ElfError(f"{key}: {error}") from error

    def _as(self, kind: Any, value: Any, key: str, default: Any) -> Parsed:
        origin, parts = get_origin(kind) or kind, get_args(kind)
        if kind is Any:
            if isinstance(value, dict | list | str):
                return self.parse(dict | list | bool | int | float | str, value, key)
            return Parsed(value, value)
        if slot := Slot.of(kind):
            return self._object(slot, value, key, default)
        if kind in (*PLAIN, Path) or origin is Literal:
            single = _single(kind, value)
            return Parsed(single, describe(single))
        if isinstance(origin, type) and issubclass(origin, Mapping):
            if not isinstance(value, dict):
                raise _OtherType
            items = {n: self.parse(parts[1] if parts else Any, part, f"{key}.{n}") for n, part in value.items()}
            return Parsed({n: item.value for n, item in items.items()}, {n: item.settings for n, item in items.items()})
        if isinstance(origin, type) and issubclass(origin, Iterable) and isinstance(value, list | tuple):
            element = parts[0] if len(set(parts) - {...}) == 1 else Any
            elements = [self.parse(element, part, key) for part in value]
            values = [item.value for item in elements]
            return Parsed(tuple(values) if origin is tuple else values, [item.settings for item in elements])
        if origin is Iterable and isinstance(value, Iterable) and not isinstance(value, str | dict):
            return Parsed(value, None)  # handed in from Python, such as a `datasets.Dataset`
        raise _OtherType

    def _object(self, slot: Slot, value: Any, key: str, default: Any) -> Parsed:
        if isinstance(value, slot.base) or (slot.passed is not None and callable(value)):  # handed in from Python
            return Parsed(value, describe(value, slot.base))
        if slot.base.__module__ in ("datetime", "os") or not isinstance(value, dict | str):
            raise _OtherType
        stated: Settings = {"class_path": value} if isinstance(value, str) else value
        if not (isinstance(default, PLAIN) or default is NO_DEFAULT):
            usual = describe(default, slot.base)
            stated = merge(usual if is_dataclass(default) and "class_path" not in stated else {}, stated)
            stated = {"class_path": usual.get("class_path")} | stated
        name, stated = stated.get("class_path"), {k: v for k, v in stated.items() if k != "class_path"}
        cls = self.find(name, (slot.base,), key) if name else slot.base
        taken, settings = self.arguments(slot.parameters(cls), stated, key)
        if not any(map(is_ours, cls.__mro__)):  # another library's defaults need not be settings at all
            settings = {name: value for name, value in settings.items() if name in stated}
        if slot.is_named(cls):
            settings = {"class_path": str(name) if name and not is_ours(cls) else name_of(cls)} | settings
        return Parsed(build(cls, taken, key) if slot.passed is None else partial(cls, **taken), settings)


def build(cls: Any, taken: dict[str, Any], key: str, *positional: Any) -> Any:
    try:
        return cls(*positional, **taken)
    except ElfError:
        raise
    except Exception as error:  # any library's class may be named, and each has its own errors
        raise ElfError(f"{key}: {first_line(error)}") from error


def require_known(names: Iterable[str], known: Collection[str], prefix: str = "") -> None:
    for name in names:
        if name not in known:
            close = "".join(f" Did you mean '{prefix}{other}'?" for other in get_close_matches(name, known, 1))
            raise ElfError(f"There is no setting '{prefix}{name}'.{close} --help lists them.")


def _single(kind: Any, value: Any) -> Any:
    value = str(value) if isinstance(value, PurePath) else value
    if value is None and kind is NoneType:
        return None
    if kind is NoneType or not isinstance(value, str | int | float):
        raise _OtherType
    with suppress(ArgumentError):
        if (single := _reader(kind).parse_object({"value": value}).value) is not None:
            return single
    if kind is int and abs(number := _single(float, value)) > 1 and number.is_integer():  # such as 1e5
        return int(number)
    raise _OtherType


@cache
def _reader(kind: Any) -> ArgumentParser:
    parser = ArgumentParser(exit_on_error=False)
    parser.add_argument("--value", type=kind)
    return parser


def _in_words(kind: Any) -> str:
    origin = get_origin(kind) or kind
    if origin is Literal:
        return " or ".join(map(str, get_args(kind)))
    if slot := Slot.of(kind):
        return "a mapping of settings" if is_dataclass(slot.base) else "a class_path with its settings"
    is_mapping = isinstance(origin, type) and issubclass(origin, Mapping)
    return _WORDS.get(str if kind is Path else kind, "a mapping" if is_mapping else "a list")
