"""A causal transformer."""

import torch
from torch import Tensor

from elf_lightning.families.common.transformer import Shape, Transformer
from elf_lightning.layers.blocks import Block
from elf_lightning.tokenizer import SpecialIds


class CausalBlock(Block):
    def forward(self, h: Tensor, rotation: Tensor, *condition: Tensor) -> Tensor:
        q, k, v = self.attention.project(self.attention_norm(h), rotation)
        return self.feed_forward(h + self.attention.attend(q, k, v, causal=True))


class CausalTransformer(Transformer):
    def __init__(self, shape: Shape, token_ids: Tensor, special: SpecialIds) -> None:
        super().__init__(shape, token_ids, special, CausalBlock)

    def shifted(self, classes: Tensor) -> Tensor:
        """The input that predicts `classes`: each position holds the token before it, and the first holds pad."""
        return torch.cat([self.class_of(self.special.pad).expand(len(classes), 1), classes[:, :-1]], 1)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.norm(self.blocks(self.embed(inputs)))
