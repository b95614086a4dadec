"""A causal transformer."""

import torch
from torch import Tensor

from elf_lightning.core.batch import rows_where, to_device
from elf_lightning.families.common.rows import at
from elf_lightning.families.common.transformer import Transformer
from elf_lightning.layers.positions import Packing, Positions, used_columns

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

    def features_at(self, classes: Tensor, is_source: Tensor, where: Tensor) -> Tensor:
        """(N, width) what predicts the classes at `where`. Both masks are on the host.

        Nothing after a row's last such position is computed, and so none of its fill.
        """
        inputs, is_used = self.shifted(classes), where.flip(1).cumsum(1).flip(1) > 0
        if is_used.float().mean() > _NEARLY_FULL:
            return at(self(inputs, is_source=is_source), where)
        columns = used_columns(is_used, self.device)
        packing = Packing.of(is_used[:, columns], self.device)
        places = packing.pack(self.blocks.places(to_device(is_source, self.device))[:, columns])
        positions = Positions.at(places, self.blocks.head_width, packing)
        positions = positions._replace(outputs=to_device(rows_where(where[is_used]), self.device))
        return self.norm(self.blocks(self.embed(packing.pack(inputs[:, columns])), positions, "causal"))
