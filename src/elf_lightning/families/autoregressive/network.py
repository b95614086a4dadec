"""A causal transformer."""

import torch
from torch import Tensor

from elf_lightning.families.common.transformer import Transformer


class CausalTransformer(Transformer):
    causal = True

    def shifted(self, classes: Tensor) -> Tensor:
        """The input that predicts `classes`: each position holds the token before it, and the first holds pad."""
        return torch.cat([self.class_of(self.special.pad).expand(len(classes), 1), classes[:, :-1]], 1)

    def forward(self, inputs: Tensor, is_source: Tensor | None = None) -> Tensor:
        positions = self.blocks.positions(inputs.shape[1], inputs.device, is_source)
        return self.norm(self.blocks(self.embed(inputs), positions, "causal"))
