"""A loss that is added to ELF's, and that sees what the network made of the rows."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from elf_lightning.core.batch import Batch
from elf_lightning.flow.draws import Draws
from elf_lightning.flow.interface import DualModeNetwork
from elf_lightning.runtime.errors import require_at_least


@dataclass(frozen=True)
class Outputs:
    """The training pass over N rows: its denoise rows, followed by its decode rows where the loss asks for them.

    Attributes:
        network: The network, for a further pass.
        batch: The rows, on the host.
        draws: Their randomness, such as their times.
        x: (N, L, D) their clean embeddings.
        prediction: (denoise rows, L, D) the predicted ones.
        hidden: (N, L, width) the output of each block, without the control tokens.
        weights: (N, L) how much each position counts. A source counts nothing.
    """

    network: DualModeNetwork
    batch: Batch
    draws: Draws
    x: Tensor
    prediction: Tensor
    hidden: list[Tensor]
    weights: Tensor


@dataclass(frozen=True)
class ExtraLoss(ABC):
    """A term of its own: it is divided by its positions' weights, and logged under the name that it is given.

    Args:
        factor: What it is multiplied by.
        with_decode_rows: It covers the decode rows too, and not only the denoise rows.
    """

    factor: float = 1.0
    with_decode_rows: bool = False

    def __post_init__(self) -> None:
        require_at_least(0, factor=self.factor)

    def new_head(self, width: int, embedding_width: int) -> nn.Module:
        """Weights of its own. They are seeded, trained, sharded and saved with the network's, and not exported."""
        return nn.Identity()

    @abstractmethod
    def loss(self, outputs: Outputs, head: Any) -> Tensor:
        """The sum over the positions, each times its entry in `outputs.weights`. There may be no rows."""


@contextmanager
def outputs_of(blocks: Iterable[nn.Module]) -> Iterator[list[Tensor]]:
    """A list that these blocks' outputs join. It stays outside the compiled and the recomputed code."""
    outputs: list[Tensor] = []
    with ExitStack() as hooks:
        for block in blocks:
            hooks.enter_context(block.register_forward_hook(lambda _, __, output: outputs.append(output)))
        yield outputs
