"""Stacking the settings of one job: a stored model's, the experiment files with their family's parts, and flags."""

import inspect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import elf_lightning
from elf_lightning import families
from elf_lightning.core.family import Family
from elf_lightning.runtime.errors import require
from elf_lightning.settings.classes import Parameter, is_ours, name_of, parameters, shipped_class, subclasses
from elf_lightning.settings.files import Layer, interpolated, read_layers, read_settings
from elf_lightning.settings.flags import Flag, apply
from elf_lightning.settings.mappings import Settings, leaves, lookup, merge, strings, without
from elf_lightning.settings.parser import Parser
from elf_lightning.settings.slots import arguments, default_classes

_SECTIONS = ("model", "data", "sampler", "trainer", "ema", "checkpoints", "evaluation", "distill")
_MAY_BE_NULL = ("first_stage", "sweep", "test_sweep", "logger", "metrics")


@dataclass(frozen=True)
class Recipe:
    """The sources of settings, of which the later always wins.

    Attributes:
        inherited: What a stored model says. It is data, so the classes that it names are not imported.
        configs: YAML files and experiments.
        pinned: Settings that hold over the files, such as those of a run that began before they existed.
        flags: Dotted keys with their values.
    """

    configs: Sequence[str] = ()
    flags: Sequence[Flag] = ()
    inherited: Settings = field(default_factory=dict)
    pinned: Settings = field(default_factory=dict)

    @cached_property
    def layers(self) -> list[Layer]:
        return read_layers(self.configs)

    @cached_property
    def parser(self) -> Parser:
        return Parser(strings([[layer.settings for layer in self.layers], [value for _, value in self.flags]]))

    @cached_property
    def model_name(self) -> str:
        """`model.class_path`. It is settled first, since each family has its own part of the shared experiments."""
        stated = [self.inherited, *(layer.settings for layer in self.layers), apply({}, self.flags)]
        names = [
            own["model"] if isinstance(own.get("model"), str) else lookup(own, "model.class_path") for own in stated
        ]
        return str(next(filter(None, reversed(names)), families.DEFAULT))

    def compose(self, family: type[Family], of_module: dict[str, Parameter] | None = None) -> Settings:
        """One mapping, still without defaults. `of_module` are the LightningModule's settings, if it is needed."""
        usual = arguments(parameters(family) | (of_module or {}), {})
        settings = merge({"data": {"class_path": "TextDataModule"}, "model": default_classes(usual)}, self.inherited)
        for path, layer in self._with_overlays(family):
            conditions = layer.get("when") or {}
            settings = _stacked(settings, without(layer, "when"))
            require(isinstance(conditions, dict), f"{path}: `when` must map class names to settings.")
            for name, extra in conditions.items():
                require(isinstance(extra or {}, dict), f"{path}: `when` must map class names to settings.")
                settings = _stacked(settings, extra or {}) if _uses(settings, name, family) else settings
        flags = [
            flag for flag in self.flags if flag[0] not in ("model", "model.class_path") or isinstance(flag[1], dict)
        ]
        settings = apply(merge(interpolated(without(settings, "model.class_path")), self.pinned), flags)
        return merge(settings, {"model": {"class_path": self.model_name}})

    def stated(self) -> Settings:
        """What the files and flags themselves say, without anything inherited."""
        return apply(merge({}, *(without(layer.settings, "when") for layer in self.layers)), self.flags)

    def _with_overlays(self, family: type[Family]) -> Iterator[Layer]:
        path, own = overlays(family)
        for layer in self.layers:
            yield layer
            if layer.experiment in own:
                yield Layer(path, own[layer.experiment or ""])


def load_shipped() -> None:
    """Import the classes that ship, so that settings can name them. That takes Lightning, and so seconds."""
    for public in elf_lightning.__all__:
        getattr(elf_lightning, public)


def find_family(name: str, parser: Parser, *other_kinds: type) -> Any:
    families.import_all()
    return parser.find(name, (Family, *other_kinds), "model")


def overlays(family: type[Family]) -> tuple[Path, Settings]:
    """A family's parts of the shared experiments, by their names: the `overlays.yaml` beside it, or beside its base."""
    for base in family.__mro__[: family.__mro__.index(Family)]:
        module = inspect.getmodule(base)
        if (file := getattr(module, "__file__", None)) and (path := Path(file).with_name("overlays.yaml")).is_file():
            return path, read_settings(path)
    return Path(), {}


def _stacked(settings: Settings, layer: Settings) -> Settings:
    settings = _with_related_data(settings, lookup(layer, "data.class_path"))
    return merge(settings, _without_empty_sections(without(layer, "model.class_path"), settings))


def _with_related_data(settings: Settings, name: Any) -> Settings:
    """Between a DataModule and its subclass the settings stay, but for those that the subclass has defaults for."""
    if name in (None, lookup(settings, "data.class_path")):
        return settings
    load_shipped()
    old, new = shipped_class(str(lookup(settings, "data.class_path"))), shipped_class(str(name))
    if not (old and new and (issubclass(new, old) or issubclass(old, new))):
        return settings
    own = inspect.getfullargspec(new).args if issubclass(new, old) else []
    return settings | {"data": without(settings["data"], *own) | {"class_path": name}}


def _without_empty_sections(layer: Settings, below: Any) -> Settings:
    """YAML reads a section whose lines are all commented out as null. It changes nothing."""
    kept = {}
    for name, value in layer.items():
        old = below.get(name) if isinstance(below, dict) else None
        is_section = name in (*_SECTIONS, "network", "schedule") or (isinstance(old, dict) and name not in _MAY_BE_NULL)
        if name == "model" and isinstance(value, str):
            continue
        if value is not None or not is_section:
            kept[name] = _without_empty_sections(value, old) if isinstance(value, dict) else value
    return kept


def _uses(settings: Settings, name: str, family: type[Family]) -> bool:
    """Whether the settings name this class, or one that ships and is derived from it."""
    load_shipped()
    ours = shipped_class(name)
    require(ours or "." in name, f"`when` names the unknown class '{name}'.")
    names = {name_of(cls) for cls in subclasses(ours) if is_ours(cls)} if ours else {name}
    used = {value for _, value in leaves(without(settings, "first_stage")) if isinstance(value, str)}
    return bool(names & (used | {name_of(family)}))
