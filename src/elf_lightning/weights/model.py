"""A trained model in memory, wherever it was read from."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from elf_lightning.core.family import Family
from elf_lightning.core.network import FROZEN, LOSS_WEIGHTS, TOKEN_IDS, TokenNetwork
from elf_lightning.core.randomness import seeded
from elf_lightning.core.sampling import BaseSampler
from elf_lightning.data.layout import Layout
from elf_lightning.runtime.errors import ElfError, require
from elf_lightning.settings.classes import name_of, parameters
from elf_lightning.settings.flags import Flag
from elf_lightning.settings.mappings import Settings, differences, select
from elf_lightning.settings.parser import build
from elf_lightning.settings.recipe import Recipe, find_family
from elf_lightning.settings.slots import arguments
from elf_lightning.tokenizer import SpecialIds, Tokenizer
from elf_lightning.weights.description import Description


class _WithoutRandomWeights(TorchFunctionMode):
    """Skips drawing and scaling them. On the meta device that imports torch's compiler, which takes over a second."""

    def __torch_function__(self, function: Any, types: Any, positional: Any = (), named: Any = None) -> Any:
        if function is nn.init.normal_:
            return named["tensor"]
        if function is Tensor.mul and positional[0].is_meta and isinstance(positional[-1], float):
            return positional[0]
        return (torch.empty if function is torch.randn and not named else function)(*positional, **named or {})


def empty_network(family: Family, classes: int, special: SpecialIds) -> TokenNetwork:
    """A network on the meta device, to assign weights to."""
    with torch.device("meta"), _WithoutRandomWeights():
        return family.new_network(torch.empty(classes, dtype=torch.long), special)


def tensors_digest(tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name in sorted(tensors):
        if not name.startswith(LOSS_WEIGHTS):
            digest.update(tensors[name].cpu().contiguous().numpy().data)
    return digest.hexdigest()


def settings_of(family: Family) -> Settings:
    return arguments(parameters(type(family)), family.given_arguments())


@dataclass(frozen=True)
class Weights:
    """A network's tensors with all that is needed to use them.

    Attributes:
        name: What the user called them.
        self_described: False for the authors' files, whose settings are the user's word.
    """

    name: str
    description: Description
    tensors: dict[str, Tensor]
    tokenizer: Tokenizer
    self_described: bool = True

    @cached_property
    def fingerprint(self) -> str:
        """The same for a checkpoint and its export."""
        return tensors_digest(self.tensors)

    @property
    def layout(self) -> Layout:
        try:
            return Layout(**self.description.layout)
        except TypeError as error:
            raise ElfError(f"{self.name} has a damaged description of its rows.") from error

    def rebuild(self, configs: Sequence[str], flags: Sequence[Flag] = ()) -> tuple[Family, BaseSampler, Layout]:
        """Without Lightning. `configs` and `flags` apply over the stored settings, and vouch for their classes."""
        stored = select(self.description.settings, "model", "data", "sampler")
        recipe = Recipe(configs, flags, stored, self.description.own_command)
        kind = find_family(self.description.family, recipe.parser)
        settings = recipe.compose(kind)
        # `model` holds the module's settings too, such as the optimizer's.
        taken = {name: setting for name, setting in parameters(kind).items() if name not in kind.training_only}
        stated = {name: value for name, value in settings["model"].items() if name in taken}
        family = build(kind, recipe.parser.arguments(taken, stated, "model").value, "model")
        sampler = recipe.parser.parse(kind.Sampler, settings.get("sampler", {}), "sampler").value
        lengths = {name: value for name in ("length", "source_length") if (value := settings["data"].get(name))}
        return family, sampler, replace(self.layout, **lengths)

    def network(self, family: Family) -> Any:
        """A network of this family with a copy of these tensors. The family takes over what they have measured."""
        stored, wanted_family = self.description.family, name_of(type(family))
        require(stored == wanted_family, f"{self.name} is a model of the family {stored}, not of {wanted_family}.")
        family.restore(self.description.measured, self.tensors if self.self_described else {})
        tensors = {name: tensor for name, tensor in self.tensors.items() if not name.startswith(FROZEN)}
        if not self.self_described:
            size = self.description.settings["model"]["network"].get("vocabulary_size") or len(self.tokenizer)
            tensors = tensors | {TOKEN_IDS: torch.arange(size)}
        network = empty_network(family, max(1, len(tensors.get(TOKEN_IDS, ()))), self.tokenizer.special)
        wanted = network.state_dict()
        # Another loss may have other weights of its own, or none. Those that are not stored start afresh.
        tensors = {name: t for name, t in tensors.items() if name in wanted or not name.startswith(LOSS_WEIGHTS)}
        if unstored := [name for name in wanted if name.startswith(LOSS_WEIGHTS) and name not in tensors]:
            with seeded(0):
                fresh = family.new_network(torch.arange(len(network.token_ids)), self.tokenizer.special).state_dict()
            tensors |= {name: fresh[name] for name in unstored}
        for name in [*wanted, *tensors]:
            shapes = [tuple(side[name].shape) if name in side else "absent" for side in (tensors, wanted)]
            require(
                shapes[0] == shapes[1],
                f"{self.name} does not fit the config: '{name}' is {shapes[0]} in the weights and {shapes[1]} in the "
                "config's network.",
            )
        self._require_same_model(family)
        network.load_state_dict(
            {name: tensors[name].to(like.dtype, copy=True) for name, like in wanted.items()}, assign=True
        )
        return network

    def _require_same_model(self, family: Family) -> None:
        """Refuse what shapes cannot show, such as another number of heads or another encoder."""
        keys = [f"model.{name}" for name in family.defining]
        changed = differences(select(self.description.settings, *keys), select({"model": settings_of(family)}, *keys))
        require(
            not (changed and self.self_described),
            f"{self.name} does not fit the config, which changes {'; '.join(changed.values())}.",
        )
