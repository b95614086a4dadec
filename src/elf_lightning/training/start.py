"""The network that a run starts from."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from elf_lightning.data.modules import RowDataModule
from elf_lightning.errors import require
from elf_lightning.networks import Network
from elf_lightning.weights.model import TOKEN_IDS, Weights

if TYPE_CHECKING:
    from elf_lightning.training.module import ELF

_TOKENS_TO_MEASURE = 16384


def starting_network(module: "ELF", data: RowDataModule, training: bool, start: Weights | None) -> Network:
    """New weights from the seed, or those of `start`. Training widens the vocabulary to what its data needs."""
    architecture, embedder = module.architecture, module.embedder
    require(
        architecture.embedding_width in (None, embedder.width),
        f"model.network.embedding_width is {architecture.embedding_width}, but the embedder's is {embedder.width}.",
    )
    loaded = None if start is None else start.network(architecture, embedder)
    if loaded is not None and not training:
        return loaded

    token_ids = torch.arange(len(data.tokenizer))
    if module.vocabulary == "corpus":
        token_ids = torch.from_numpy(data.rows("train").token_ids(with_sources=embedder.tied))
    require(
        architecture.vocabulary_size is None or token_ids[-1] < architecture.vocabulary_size,
        f"model.network.vocabulary_size is {architecture.vocabulary_size}, too few for the token id {token_ids[-1]}.",
    )
    if loaded is not None:
        token_ids = torch.cat([token_ids, loaded.unembedding.token_ids]).unique()
        if len(token_ids) == loaded.unembedding.out_features:
            return loaded
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(module.seed)
        network = Network(architecture, embedder.width, token_ids)
    if loaded is not None:
        network.load_state_dict(_widened(loaded.state_dict(), network))
    elif embedder.statistics is None:
        rows = data.rows("train")
        embedder.measure(network, rows.batch(range(min(len(rows), 1 + _TOKENS_TO_MEASURE // rows.layout.length))))
    return network


def _widened(tensors: dict[str, Tensor], network: Network) -> dict[str, Tensor]:
    """Known tokens keep their rows of the unembedding. New ones start at random, and as unlikely as the rarest."""
    unembedding = network.unembedding
    known = unembedding.classes(tensors[TOKEN_IDS])
    weight = unembedding.weight.detach().index_copy(0, known, tensors["unembedding.weight"])
    bias = tensors["unembedding.bias"].min().repeat(len(weight)).index_copy(0, known, tensors["unembedding.bias"])
    return tensors | {"unembedding.weight": weight, "unembedding.bias": bias, TOKEN_IDS: unembedding.token_ids}
