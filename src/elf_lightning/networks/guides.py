"""What a trained network can be given afterwards to guide its sampler: a probe, and the repetition direction."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from elf_lightning.flow.extra_loss import outputs_of
from elf_lightning.layers.blocks import Block, Stack, rms_norm
from elf_lightning.layers.linear import Linear, zero_linear
from elf_lightning.networks.transformer import Network
from elf_lightning.runtime.errors import require

PROBE, DIRECTION = "probe", "repetition_direction"


def hidden_after(network: Network, block: int, z: Tensor, c: Tensor, t: Tensor, guidance: Tensor) -> Tensor:
    """(B, L, H) the output of that block in denoise mode. The later blocks do not run."""
    blocks = Stack(one for one in network.blocks[: block + 1] if isinstance(one, Block))
    blocks.bf16 = network.blocks.bf16
    return network.conditioning(blocks, network.enter(z, c), t, guidance, torch.zeros_like(t, dtype=torch.bool))


class ProbeHead(nn.Module):
    """A weak guess at the clean embedding, from one position's state after an early `block`."""

    def __init__(self, block: int, width: int, embedding_width: int) -> None:
        super().__init__()
        self.block = block
        self.register_buffer("after_block", torch.tensor([block]))  # so that the weights say where they belong
        self.norm = rms_norm(width)
        self.up = Linear(width, 4 * width)
        self.down = zero_linear(4 * width, embedding_width)

    def forward(self, h: Tensor) -> Tensor:
        return self.down(F.silu(self.up(self.norm(h))))


def probe_of(network: Network) -> ProbeHead:
    probe = network.get_submodule(PROBE)
    assert isinstance(probe, ProbeHead)
    return probe


class Guides(NamedTuple):
    """Which of the two a network has. Their tensors are among its own, and so go wherever it is stored."""

    probe_block: int | None = None
    has_direction: bool = False

    @staticmethod
    def among(tensors: dict[str, Tensor], depth: int) -> "Guides":
        stored = tensors.get(f"{PROBE}.after_block")
        block = None if stored is None else int(stored.sum())
        require(block is None or 0 <= block < depth, f"The model's probe follows block {block}, which it lacks.")
        return Guides(block, DIRECTION in tensors)

    def add_to(self, network: Network) -> None:
        """Those that it lacks, untrained."""
        probe = getattr(network, PROBE, None)
        if self.probe_block is not None and (probe is None or probe.block != self.probe_block):
            network.add_module(PROBE, ProbeHead(self.probe_block, network.architecture.width, network.embedding_width))
        if self.has_direction and not hasattr(network, DIRECTION):
            network.register_buffer(DIRECTION, torch.zeros(network.embedding_width))


@dataclass(frozen=True)
class ProbeGuided:
    """Denoises as the network does, and moves away from the probe's guess: x̂ + (λ − 1)·(x̂ − x̂_weak)."""

    network: Network
    strength: float

    def denoise(self, z: Tensor, c: Tensor, t: Tensor, guidance: Tensor) -> Tensor:
        probe = probe_of(self.network)
        with outputs_of([self.network.blocks[probe.block]]) as hidden:
            prediction = self.network.denoise(z, c, t, guidance)
        return torch.lerp(probe(hidden[0][:, -z.shape[1] :]), prediction, self.strength)
