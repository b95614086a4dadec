"""The embedders that are a pretrained model, from the hub or a folder."""

import torch
from torch import Tensor

from elf_lightning.core.batch import Batch, to_device
from elf_lightning.networks.embedded import EmbeddedNetwork
from elf_lightning.networks.embedders import Embedder
from elf_lightning.networks.embedders.loading import Pretrained
from elf_lightning.networks.embedders.passes import encode_in_two_passes, encode_with_t5
from elf_lightning.runtime.errors import require, require_at_least, require_positive
from elf_lightning.tokenizer import T5_SMALL, Tokenizer


class T5Encoder(Embedder):
    """The hidden state of a frozen model. The default is the paper's, T5-small's encoder.

    Args:
        name: A T5, a BERT-type encoder or a causal model such as GPT-2, as a hub name or a folder.
        mean: Mean of its outputs. Unset, it is 0 for the whole of T5-small and measured for any other.
        std: Their standard deviation. Unset, it is 0.2 for the whole of T5-small and measured for any other.
        layer: How many of its blocks to run. Unset, it is all of them.
    """

    def __init__(
        self, name: str = T5_SMALL, mean: float | None = None, std: float | None = None, layer: int | None = None
    ) -> None:
        require((mean is None) == (std is None), "Set the embedder's mean and std together, or neither.")
        require_positive(std=std)
        require_at_least(1, layer=layer)
        self.name = self.tokenizer_name = name
        self.pretrained = Pretrained(name, layer)
        if mean is not None and std is not None:
            self.statistics = (mean, std)
        else:
            self.statistics = (0.0, 0.2) if name == T5_SMALL and layer is None else None

    @property
    def width(self) -> int:  # type: ignore[override]
        return self.pretrained.width

    @property
    def normalises_channels(self) -> bool:  # type: ignore[override]
        """A few channels of a BERT or a GPT-2 are so large that they would drown all others."""
        return not self.pretrained.is_t5

    @property
    def max_length(self) -> int | None:
        return None if self.pretrained.positions is None else len(self.pretrained.positions)

    def fetch(self) -> None:
        self.pretrained.model  # noqa: B018 (loading it downloads exactly the files that it needs)

    def check(self, tokenizer: Tokenizer, length: int) -> None:
        require(
            tokenizer.extends(self.pretrained.tokenizer),
            f"The tokenizer ({len(tokenizer):,} tokens) does not fit the encoder '{self.name}', which has another "
            f"vocabulary. Use --data.tokenizer {self.name}.",
        )
        require(
            self.max_length is None or length <= self.max_length,
            f"The encoder '{self.name}' takes at most {self.max_length} positions, and a row has {length}. "
            f"Use --data.length {self.max_length}.",
        )

    def flops(self, length: int) -> float:
        config = self.pretrained.config
        attended = config.num_heads * config.d_kv if self.pretrained.is_t5 else config.hidden_size
        return length * (2 * self.pretrained.dense_weights + 4 * config.num_hidden_layers * length * attended)

    @torch.no_grad()
    def raw(self, network: EmbeddedNetwork, batch: Batch, drop_source: Tensor) -> Tensor:
        model = self.pretrained.model_for(batch.tokens, network.device)
        is_dropped = batch.is_source & drop_source[:, None]
        with network.blocks.autocast(network.device):
            if self.pretrained.is_t5:
                return encode_with_t5(model, batch, is_dropped, network.blocks).float()
            return encode_in_two_passes(self.pretrained, batch, is_dropped)


class T5TokenTable(T5Encoder):
    """A pretrained model's frozen input table: embeddings without context.

    Args:
        name: The model, as a hub name or a folder.
    """

    def __init__(self, name: str = T5_SMALL) -> None:
        super().__init__(name)
        self.statistics = None

    @property
    def width(self) -> int:  # type: ignore[override]
        return self.pretrained.skeleton.get_input_embeddings().embedding_dim

    @property
    def max_length(self) -> None:
        return None

    def flops(self, length: int) -> float:
        return 0.0

    def raw(self, network: EmbeddedNetwork, batch: Batch, drop_source: Tensor) -> Tensor:
        table = self.pretrained.model_for(batch.tokens, torch.device("cpu")).get_input_embeddings()
        return to_device(table(batch.tokens), network.device)
