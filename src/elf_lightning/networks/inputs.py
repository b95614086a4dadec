"""How the state and the self-condition enter the network."""

import torch
from torch import Tensor, nn

from elf_lightning.layers.linear import Linear, linear
from elf_lightning.networks.sizes import Sizes


class Inputs(nn.Module):
    """Maps `z` and `c`, both (B, L, D), through the bottleneck to (B, L, H)."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.narrow = Linear(sizes.embedding_width, sizes.bottleneck, bias=False)
        self.widen = Linear(sizes.bottleneck, sizes.width)


class SelfConditioned(Inputs):
    """The paper's: one Linear merges the state with the previous prediction."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes)
        self.merge = Linear(2 * sizes.embedding_width, sizes.embedding_width)

    def forward(self, z: Tensor, c: Tensor) -> Tensor:
        # Nothing lies between `merge` and `narrow`, so their product does both at a fifth of the work.
        weight, bias = linear(self.narrow.weight, self.merge.weight.T), self.narrow.weight @ self.merge.bias
        return self.widen(linear(torch.cat([z, c], -1), weight, bias))


class StateOnly(Inputs):
    """No self-conditioning: the previous prediction is ignored."""

    def forward(self, z: Tensor, c: Tensor) -> Tensor:
        return self.widen(self.narrow(z))
