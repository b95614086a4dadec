"""What turns a decode row into the features that the unembedding reads."""

from torch import Tensor, nn
from torch.nn import functional as F

from elf_lightning.layers.blocks import Block, Stack, check_stack, rms_norm
from elf_lightning.layers.linear import Linear
from elf_lightning.networks.sizes import Sizes


class Decoder(nn.Module):
    """Maps the decode rows' `hidden` state from the shared blocks, or their state `z`, to (B, L, D) features."""

    def shared_rows(self, denoise_rows: int, rows: int) -> int:
        """How many of a batch's rows, denoise rows first, pass through the shared blocks."""
        return rows


class SharedDecoder(Decoder):
    """The paper's: a head on the denoiser's own blocks."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.head = Linear(sizes.width, sizes.embedding_width)

    def forward(self, hidden: Tensor, z: Tensor) -> Tensor:
        return F.gelu(self.head(hidden), approximate="tanh")


class SeparateDecoder(Decoder):
    """A transformer of its own. The defaults are the size of T5-small's encoder.

    Args:
        depth: Number of blocks.
        width: Hidden width.
        heads: Attention heads.
    """

    def __init__(self, sizes: Sizes, depth: int = 6, width: int = 512, heads: int = 8) -> None:
        super().__init__()
        check_stack(depth, width, heads)
        self.inputs = Linear(sizes.embedding_width, width)
        self.blocks = Stack(Block(width, heads) for _ in range(depth))
        self.norm = rms_norm(width)
        self.head = Linear(width, sizes.embedding_width)

    def shared_rows(self, denoise_rows: int, rows: int) -> int:
        return denoise_rows

    def forward(self, hidden: Tensor, z: Tensor) -> Tensor:
        return F.gelu(self.head(self.norm(self.blocks(self.inputs(z)))), approximate="tanh")
