"""Stacking the settings of one job: a stored model's, the experiment files with their family's parts, and flags."""

import inspect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from elf_lightning import families
from elf_lightning.core.family import Family
from elf_lightning.runtime.errors import require
from elf_lightning.settings.classes import Parameter, is_ours, name_of, parameters, shipped_class, subclasses
from elf_lightning.settings.command import OF_A_RUN, Command
from elf_lightning.settings.files import Layer, read_layers, read_settings, shipped_layers
from elf_lightning.settings.flags import Flag, apply
from elf_lightning.settings.interpolation import interpolated
from elf_lightning.settings.mappings import Settings, escaped, leaves, lookup, merge, select, strings, without
from elf_lightning.settings.parser import Parser
from elf_lightning.settings.slots import arguments, default_classes

_SECTIONS = ("model", "data", "sampler", "trainer", "ema", "checkpoints", "evaluation", "distill")
_MAY_BE_NULL = ("first_stage", "sweep", "test_sweep", "logger", "metrics")


@dataclass(frozen=True)
class Recipe:
    """The sources of settings, of which the later always wins.

    Attributes:
        configs: YAML files and experiments.
        flags: Dotted keys with their values.
        inherited: What a stored model says. It is data, so the classes that it names are not imported.
        earlier: The command of a stored run. Where the user changes nothing, it says what the model is.
        resumes: Whether that run goes on, so that all its other settings hold too.
        repeats: Whether this is that run's command again, which drops what it leaves out. --ckpt_path only adds.
    """

    configs: Sequence[str] = ()
    flags: Sequence[Flag] = ()
    inherited: Settings = field(default_factory=dict)
    earlier: Command = field(default_factory=Command)
    resumes: bool = False
    repeats: bool = False

    @cached_property
    def layers(self) -> list[Layer]:
        return read_layers(self.configs)

    @cached_property
    def parser(self) -> Parser:
        return Parser(strings([[layer.settings for layer in self.layers], [value for _, value in self.flags]]))

    @cached_property
    def model_name(self) -> str:
        """`model.class_path`. It is settled first, since each family has its own part of the shared experiments."""
        sources = [self.inherited, *(layer.settings for layer in self.layers), apply({}, self.flags)]
        models = (source.get("model") for source in reversed(sources))
        names = (model if isinstance(model, str) else lookup(model, "class_path") for model in models)
        return str(next(filter(None, names), families.DEFAULT))

    def compose(self, family: type[Family], of_module: dict[str, Parameter] | None = None) -> Settings:
        """One mapping, still without defaults. `of_module` are the LightningModule's settings, if it is needed."""
        defaults = arguments(parameters(family) | (of_module or {}), {})
        inherited = escaped(self.inherited)  # a stranger's `${...}` must not reach into the environment
        base = merge({"data": {"class_path": "TextDataModule"}, "model": default_classes(defaults)}, inherited)
        for value in (value for key, value in self.flags if key == "model"):
            require(isinstance(value, dict | str), f"--model must name a family or hold settings, not {value!r}.")
        flags = [(k, v) for k, v in self.flags if k not in ("model", "model.class_path") or isinstance(v, dict)]
        files = without(_stacked(base, self.layers, flags, family), "model.class_path")
        settings = merge(apply(interpolated(files, flags), flags), {"model": {"class_path": self.model_name}})
        if lookup(self.earlier.settings, "model.class_path") not in (None, self.model_name):
            return settings  # another family's settings mean nothing here
        chosen = self._stated_keys(family)  # and below, whatever differs because other experiments are named
        if (self.configs or self.repeats) and self.earlier.experiments is not None:
            # Both sides are read as they ship today.
            sides = (shipped_layers(names) for names in (self.earlier.experiments, self._experiments()))
            before, after = (dict(leaves(_stacked(base, layers, flags, family))) for layers in sides)
            chosen += [key for key in before | after if before.get(key, ...) != after.get(key, ...)]
        scope = OF_A_RUN if self.resumes else [f"model.{name}" for name in family.defining]
        return self.earlier.continued(settings, chosen, scope)

    def command(self, family: type[Family], complete: Settings) -> Command:
        """What a run stores, given the `complete` settings that this recipe came to."""
        earlier = self.earlier if self.resumes else Command([])
        experiments = self._experiments() if self.configs or self.repeats else earlier.experiments
        stated = sorted({*([] if self.repeats else earlier.stated), *self._stated_keys(family)})
        return Command(experiments, stated, earlier.settings).with_settings(select(complete, *OF_A_RUN))

    def stated(self) -> Settings:
        """What the files and flags themselves say, without anything inherited."""
        return apply(merge({}, *(without(layer.settings, "when") for layer in self.layers)), self.flags)

    def _experiments(self) -> list[str]:
        return [layer.experiment for layer in self.layers if layer.experiment]

    def _stated_keys(self, family: type[Family]) -> list[str]:
        files = [layer.settings for layer in _with_family_parts(self.layers, family) if not layer.ships]
        conditional = [block or {} for file in files for block in (file.get("when") or {}).values()]
        stated = (*(_without_empty_sections(without(file, "when"), {}) for file in files), *conditional)
        return [key for settings in (*stated, apply({}, self.flags)) for key, _ in leaves(settings)]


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


def _stacked(settings: Settings, layers: Sequence[Layer], flags: Sequence[Flag], family: type[Family]) -> Settings:
    """The files' settings. Their conditions see the classes that flags name, as if an earlier file had named them."""
    for layer in _with_family_parts(layers, family):
        conditions = layer.settings.get("when") or {}
        is_sound = isinstance(conditions, dict) and all(isinstance(block or {}, dict) for block in conditions.values())
        require(is_sound, f"{layer.path}: `when` must map class names to settings.")
        names = {condition: _class_names(condition) for condition in conditions}
        in_conditions = set().union(*names.values())
        class_flags = [(key, value) for key, value in flags if strings(value) & in_conditions and not key.endswith("+")]
        settings = apply(_merged(apply(settings, class_flags), without(layer.settings, "when")), class_flags)
        for condition, block in conditions.items():
            if names[condition] & (strings(without(apply(settings, flags), "first_stage")) | {name_of(family)}):
                settings = _merged(settings, block or {})
    return settings


def _with_family_parts(layers: Sequence[Layer], family: type[Family]) -> Iterator[Layer]:
    path, parts = overlays(family)
    for layer in layers:
        yield layer
        yield from (Layer(path, parts[name] or {}) for name in layer.family_parts if name in parts)


def _merged(settings: Settings, layer: Settings) -> Settings:
    settings = _with_related_data(settings, lookup(layer, "data.class_path"))
    return merge(settings, _without_empty_sections(without(layer, "model.class_path"), settings))


def _with_related_data(settings: Settings, name: Any) -> Settings:
    """Between a DataModule and its subclass the settings stay, but for those that the subclass has defaults for."""
    if name in (None, lookup(settings, "data.class_path")):
        return settings
    old, new = shipped_class(str(lookup(settings, "data.class_path"))), shipped_class(str(name))
    if not (old and new and (issubclass(new, old) or issubclass(old, new))):
        return settings
    signature = inspect.getfullargspec(new)
    replaced = (
        signature.args + signature.kwonlyargs if issubclass(new, old) else parameters(old).keys() - parameters(new)
    )
    return settings | {"data": without(settings["data"], *replaced) | {"class_path": name}}


def _without_empty_sections(layer: Settings, below: Any) -> Settings:
    """YAML reads a section whose lines are all commented out as null. It changes nothing."""
    filled = {}
    for name, value in layer.items():
        old = below.get(name) if isinstance(below, dict) else None
        is_section = name in (*_SECTIONS, "network", "schedule") or (isinstance(old, dict) and name not in _MAY_BE_NULL)
        if name == "model" and isinstance(value, str):
            continue
        if value is not None or not is_section:
            filled[name] = _without_empty_sections(value, old) if isinstance(value, dict) else value
    return filled


def _class_names(condition: str) -> set[str]:
    """The class that a condition names, and those that ship and are derived from it."""
    shipped = shipped_class(condition)
    require(shipped or "." in condition, f"`when` names the unknown class '{condition}'.")
    return {name_of(cls) for cls in subclasses(shipped) if is_ours(cls)} if shipped else {condition}
