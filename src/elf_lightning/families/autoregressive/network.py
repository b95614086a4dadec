"""A causal transformer."""

import torch
from torch import Tensor

from elf_lightning.families.common.transformer import Transformer


class CausalTransformer(Transformer):
    def shifted(self, classes: Tensor) -> Tensor:
        """The input that predicts `classes`: each position holds the token before it, and the first holds pad."""
        return torch.cat([self.class_of(self.special.pad).expand(len(classes), 1), classes[:, :-1]], 1)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.norm(self.blocks(self.embed(inputs), mask="causal"))
