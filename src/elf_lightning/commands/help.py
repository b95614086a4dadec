"""Every setting that ships as a flag, for `--help`, for the shell's completion and for naming the nearest to a typo."""

from argparse import SUPPRESS
from collections.abc import Iterator
from typing import NamedTuple

from jsonargparse import ArgumentParser

from elf_lightning import families
from elf_lightning.settings.classes import NO_DEFAULT, is_ours, parameters, subclasses
from elf_lightning.settings.mappings import Settings
from elf_lightning.settings.slots import Slot, members


class Section(NamedTuple):
    """The settings that one class brings under `key`, and the `defaults` that replace its own."""

    key: str
    cls: type
    names: list[str]
    defaults: Settings | None = None

    def flags(self) -> list[str]:
        return [f"--{self.key}.{name}" for name in self.names]

    def help(self) -> str:
        parser = ArgumentParser(add_help=False, usage=SUPPRESS)
        groups = {name for name, slot in _slots(self.cls).items() if not slot.is_named(slot.base)}
        hidden = (parameters(self.cls).keys() - self.names) | groups  # a group has a section of its own
        parser.add_class_arguments(self.cls, self.key, skip=set(hidden), fail_untyped=False)
        parser.set_defaults({f"{self.key}.{name}": value for name, value in (self.defaults or {}).items()})
        for action in parser._actions:  # jsonargparse's own ways to list classes and to read a file for one key
            action.help = action.help if action.option_strings[0] in self.flags() else SUPPRESS
        return f"\n[{self.key}: {self.cls.__name__.removesuffix('Family')}] {parser.format_help().strip()}\n"


def sections(key: str, base: type, passed: int = 0, skip: tuple[str, ...] = ()) -> Iterator[Section]:
    """For `base` and each subclass that ships, the settings that it adds or gives another default, and those below."""
    families.import_all()
    for cls in dict.fromkeys(filter(is_ours, subclasses(base))):
        inherited = parameters(cls.__mro__[1]) if cls is not base else {}
        settings = list(parameters(cls).items())[passed:]
        if any(setting.default is NO_DEFAULT and name in _slots(cls) for name, setting in settings):
            continue  # only code can make it, as a round makes its objective from the model's own
        names = [name for name, setting in settings if name not in skip and inherited.get(name) != setting]
        if names and not cls.__name__.startswith("_"):
            yield Section(key, cls, names)
        for name, slot in _slots(cls).items():
            if name in names and slot.is_named(slot.base):
                yield from sections(f"{key}.{name}", slot.base, slot.passed or 0)
            elif name in names:
                yield from group(f"{key}.{name}", slot.base)


def group(key: str, cls: type, skip: tuple[str, ...] = ()) -> Iterator[Section]:
    """As `sections`, for a class that has no alternatives."""
    return (section for section in sections(key, cls, skip=skip) if section.cls is cls or section.key != key)


def _slots(cls: type) -> dict[str, Slot]:
    """The settings that take one of our objects, or an optimizer."""
    slots = ((name, Slot.of(kind)) for name, setting in parameters(cls).items() for kind in members(setting.kind))
    return {name: slot for name, slot in slots if slot and any(map(is_ours, subclasses(slot.base)))}
