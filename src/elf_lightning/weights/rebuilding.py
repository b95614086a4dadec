"""The family, sampler and layout of stored weights, without Lightning."""

from collections.abc import Sequence
from dataclasses import replace

from elf_lightning.core.family import Family
from elf_lightning.core.sampling import BaseSampler
from elf_lightning.data.layout import Layout
from elf_lightning.settings.classes import parameters
from elf_lightning.settings.flags import Flag
from elf_lightning.settings.mappings import select
from elf_lightning.settings.parser import build
from elf_lightning.settings.recipe import Recipe, find_family
from elf_lightning.weights.model import Weights


def rebuild(weights: Weights, configs: Sequence[str], flags: Sequence[Flag] = ()) -> tuple[Family, BaseSampler, Layout]:
    """`configs` and `flags` apply over the stored settings, and vouch for the classes that they name."""
    description = weights.description
    recipe = Recipe(configs, flags, select(description.settings, "model", "data", "sampler"), description.own_command)
    kind = find_family(description.family, recipe.parser)
    settings = recipe.compose(kind)
    # `model` holds the module's settings too, such as the optimizer's.
    taken = {name: own for name, own in parameters(kind).items() if name not in kind.training_only}
    stated = {name: value for name, value in settings["model"].items() if name in taken}
    family = build(kind, recipe.parser.arguments(taken, stated, "model").value, "model")
    sampler = recipe.parser.parse(kind.Sampler, settings.get("sampler", {}), "sampler").value
    lengths = {name: value for name in ("length", "source_length") if (value := settings["data"].get(name))}
    return family, sampler, replace(weights.layout, **lengths)
