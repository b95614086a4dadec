"""The tokenizer and the network that a run starts from."""

from dataclasses import replace

import torch
from torch import Tensor

from elf_lightning.core.family import Family
from elf_lightning.core.network import TOKEN_IDS, TokenNetwork
from elf_lightning.core.randomness import seeded
from elf_lightning.data.loading import RowDataModule
from elf_lightning.layers.blocks import Stack
from elf_lightning.runtime.errors import require, require_at_least
from elf_lightning.settings.mappings import leaves, lookup, merge, select
from elf_lightning.tokenizer import Tokenizer
from elf_lightning.weights.model import Weights, empty_network, settings_of


def settle_tokenizer(family: Family, data: RowDataModule, start: Weights | None, fine_tunes: bool) -> None:
    """Unless the data names a tokenizer, it takes that of the weights, or else the one that the family needs."""
    if start is None:
        if data.tokenizer_name is None and family.tokenizer_name:
            stock = Tokenizer.load(family.tokenizer_name)
            data.use_tokenizer(stock.lossless() if data.lossless else stock)
        return
    task, wanted = start.layout.task, data.layout.task
    require(
        task == wanted or (fine_tunes and task == "text"),
        f"{start.name} is a model for {task}, but the experiment is for {wanted}.",
    )
    if data.tokenizer_name not in (None, lookup(start.description.settings, "data.tokenizer")):
        require(
            start.tokenizer.extends(Tokenizer.load(data.tokenizer_name or "")),
            f"{start.name} was trained with another tokenizer than '{data.tokenizer_name}'.",
        )
    data.use_tokenizer(start.tokenizer.lossless() if fine_tunes and data.lossless else start.tokenizer)


def with_optional_parts(start: Weights, family: Family, seed: int) -> Weights:
    """These weights, and new ones for each of the family's `optional_parts` that it has and they lack."""
    stored, wanted = start.description.settings, settings_of(family)
    added = select(wanted, *(key for key in family.optional_parts if not lookup(stored["model"], key)))
    if not (start.self_described and any(value for _, value in leaves(added))):
        return start
    with seeded(seed):
        fresh = family.new_network(start.tensors[TOKEN_IDS], start.tokenizer.special).state_dict()
    description = replace(start.description, settings=merge(stored, {"model": added}))
    return replace(start, description=description, tensors=fresh | start.tensors)


def starting_network(
    family: Family, data: RowDataModule, corpus_only: bool, seed: int, loaded: TokenNetwork | None
) -> TokenNetwork:
    """New weights from the seed, or those that were `loaded`, widened to the tokens that the data needs."""
    token_ids = family.token_ids(data.rows("train")) if corpus_only else torch.arange(len(data.tokenizer))
    if loaded is not None:
        token_ids = torch.cat([token_ids, loaded.token_ids.cpu()]).unique()
        if len(token_ids) == len(loaded.token_ids):
            _measure_spacing(loaded, data)
            return loaded
    shapes = empty_network(family, len(token_ids), data.tokenizer.special)
    require_at_least(1, parameters=sum(weight.numel() for weight in shapes.parameters()))
    with seeded(seed):
        network = family.new_network(token_ids, data.tokenizer.special)
    if loaded is not None:
        network.load_state_dict(_widened(loaded.cpu().state_dict(), network))
    _measure_spacing(network, data)
    return network


def _measure_spacing(network: TokenNetwork, data: RowDataModule) -> None:
    """Where positions restart, a source spans about as many as its target. A trained network keeps its spacing."""
    for stack in network.modules() if data.layout.has_source else ():
        if isinstance(stack, Stack) and stack.source_spacing is not None and not stack.source_spacing:
            sources, targets = data.rows("train").typical_lengths().sum(0)
            stack.source_spacing.fill_(targets / max(1, sources))


def _widened(tensors: dict[str, Tensor], network: TokenNetwork) -> dict[str, Tensor]:
    """Known tokens keep their rows. New ones start at random, and as unlikely as the rarest."""
    fresh, old, new = network.state_dict(), len(tensors[TOKEN_IDS]), len(network.token_ids)
    known = torch.searchsorted(network.token_ids, tensors[TOKEN_IDS])
    widened = {TOKEN_IDS: network.token_ids}
    for name in {"unembedding.weight", "unembedding.bias", *network.token_tables} & tensors.keys():
        start = tensors[name].min().repeat(new) if name == "unembedding.bias" else fresh[name][:new]
        widened[name] = torch.cat([start.index_copy(0, known, tensors[name][:old]), tensors[name][old:]])
    return tensors | widened
