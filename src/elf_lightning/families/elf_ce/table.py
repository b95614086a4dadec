"""The table E, which turns a predicted token back into an embedding."""

import sys
from collections.abc import Callable, Iterator
from itertools import chain

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from elf_lightning.core.batch import Batch
from elf_lightning.core.ranks import rank_and_count
from elf_lightning.data.layout import Layout
from elf_lightning.data.rows import Rows
from elf_lightning.families.common.embedding_cache import without_fill
from elf_lightning.families.common.rows import predicted
from elf_lightning.families.elf_ce.network import ELFCENetwork

_POSITIONS_AT_A_TIME = 2048
_RANDOM_ROW_LENGTH = 32
_RIDGE = 0.1  # keeps the directions well defined where there are fewer tokens than channels
#: From stored rows to the rows as training sees them, and their embeddings.
Embed = Callable[[Batch], tuple[Batch, Tensor]]


@torch.no_grad()
def measure_table(network: ELFCENetwork, rows: Rows, tokens: int, embed: Embed) -> None:
    """Fill its empty rows with each token's mean embedding, in the targets among the first `tokens` of the data.

    Every token also counts once among random others. So one with few examples, or with none, has a sound row too.
    """
    token_ids, is_empty = network.token_ids.cpu(), ~network.table.any(1).cpu()
    if not is_empty.any():
        return
    count = min(len(rows), 1 + tokens * len(rows) // rows.tokens)
    interval, is_quiet = 0.2 if sys.stderr.isatty() else 30, rank_and_count()[0] > 0
    parts = tqdm(
        _in_parts(count, rows.layout), "Embedding", leave=False, mininterval=interval, delay=3, disable=is_quiet
    )
    sums, examples = torch.zeros(network.table.shape), torch.zeros(len(token_ids))
    for stored in chain(map(rows.batch, parts), _in_random_order(token_ids[is_empty].numpy(), rows)):
        batch, x = embed(without_fill(stored))
        where = predicted(batch)
        classes = network.unembedding.classes(batch.tokens[where].to(network.device)).cpu()
        sums.index_add_(0, classes, x.cpu()[where])  # on the host, since a GPU adds in an order that varies
        examples.index_add_(0, classes, torch.ones(len(classes)))
    network.table[is_empty] = (sums / examples[:, None])[is_empty].to(network.table)
    if is_empty.all():
        _start_from_table(network, examples)


def _start_from_table(network: ELFCENetwork, examples: Tensor) -> None:
    """A new network starts out reading the token in its state, through the table's main directions."""
    head, width = network.unembedding, network.embedding_width
    centred = (network.table - network.table.mean(0)).cpu().double()
    directions = network.state_input.weight[:, :width].T.cpu().double()
    # The random start is turned toward them. Exact eigenvectors would flip and swap with the rounding of a machine.
    covariance = centred.T @ centred
    covariance += _RIDGE * covariance.trace() / width * torch.eye(width)
    for _round in range(2):
        left, _, right = torch.linalg.svd(covariance @ directions, full_matrices=False)
        directions = left @ right
    rows = centred @ directions
    head.weight.copy_(rows / (2 * rows.norm(dim=1).mean()))
    head.bias.copy_((examples / examples.sum()).log())
    network.state_input.weight.copy_(torch.cat([directions.T, directions.T / 2], 1))


def _in_parts(count: int, layout: Layout) -> list[np.ndarray]:
    return np.array_split(np.arange(count), min(count, 1 + count * layout.length // _POSITIONS_AT_A_TIME))


def _in_random_order(token_ids: np.ndarray, rows: Rows) -> Iterator[Batch]:
    """Rows of text that hold each token once. They are no stored rows, so their numbers are −1."""
    layout = Layout(min(_RANDOM_ROW_LENGTH, rows.layout.length))
    texts = np.array_split(np.random.default_rng(0).permutation(token_ids), -(-len(token_ids) // layout.length))
    for part in _in_parts(len(texts), layout):
        yield layout.batch([([], texts[i]) for i in part], [-1] * len(part), part, rows.special)
