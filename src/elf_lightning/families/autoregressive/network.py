"""A causal transformer."""

import torch
from torch import Tensor

from elf_lightning.core.batch import rows_where, to_device
from elf_lightning.families.common.rows import at
from elf_lightning.families.common.transformer import Transformer
from elf_lightning.layers.caching import KVCache

#: With more of their positions in use, packing rows costs more than it saves.
_NEARLY_FULL = 0.9


class CausalTransformer(Transformer):
    causal = True

    def shifted(self, classes: Tensor) -> Tensor:
        """The input that predicts `classes`: each position holds the token before it, and the first holds pad."""
        return torch.cat([self.class_of(self.special.pad).expand(len(classes), 1), classes[:, :-1]], 1)

    def forward(self, inputs: Tensor, is_source: Tensor | None = None) -> Tensor:
        positions = self.blocks.positions(inputs.shape[1], inputs.device, is_source)
        return self.norm(self.blocks(self.embed(inputs), positions, "causal"))

    def features_at(self, classes: Tensor, is_source: Tensor, where: Tensor, cache: KVCache | None = None) -> Tensor:
        """(N, width) what predicts the classes at `where`. Both masks are on the host.

        Nothing after a row's last such position is computed, and so none of its fill. A `cache` keeps the rest.
        """
        inputs, is_used = self.shifted(classes), where.flip(1).cumsum(1).flip(1) > 0
        if cache is None and is_used.float().mean() > _NEARLY_FULL:
            return at(self(inputs, is_source=is_source), where)
        inputs, positions = self.blocks.pack(inputs, is_used, is_source)
        positions = positions._replace(outputs=to_device(rows_where(where[is_used]), self.device))
        return self.norm(self.blocks(self.embed(inputs), positions, "causal", cache and cache.at_start(positions)))
