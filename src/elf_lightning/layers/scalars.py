"""How a number, such as the time, enters a network."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from elf_lightning.layers.linear import Linear


class ScalarEmbedding(nn.Module):
    """(B,) to (B, 1, H): sinusoids, then an MLP."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = Linear(256, width), Linear(width, width)
        for layer in self.first, self.second:
            nn.init.normal_(layer.weight, std=0.02)

    def forward(self, values: Tensor) -> Tensor:
        angles = values[:, None, None] * 10000 ** -(torch.arange(128, device=values.device) / 128)
        return self.second(F.silu(self.first(torch.cat([angles.cos(), angles.sin()], -1))))


def learned_tokens(count: int, width: int) -> nn.Parameter:
    return nn.Parameter(0.02 * torch.randn(1, count, width))  # 3-D, so that Adam trains them and not Muon
