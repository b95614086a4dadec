"""Tokens to the embeddings that the flow lives in. An embedder has no trained weights, and is in no checkpoint."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from elf_lightning.core.batch import Batch, to_device
from elf_lightning.errors import ElfError, first_line, require, require_at_least, require_positive
from elf_lightning.layers.linear import use_fast_products
from elf_lightning.networks.transformer import Network
from elf_lightning.tokenizer import T5_SMALL, Tokenizer


class Embedder:
    """Embeds rows as `(raw − mean) / std`. It loads nothing until it is used."""

    #: The embeddings are the unembedding's rows, so they change with training and need a class for every token.
    tied = False
    #: (mean, std) of the raw embeddings. Where it is None, a new run measures it on its own data.
    statistics: tuple[float, float] | None = (0.0, 1.0)

    @property
    def width(self) -> int:
        raise NotImplementedError

    def raw(self, network: Network, batch: Batch, drop_source: Tensor) -> Tensor:
        """(B, L, D) on the network's device."""
        raise NotImplementedError

    def check(self, tokenizer: Tokenizer) -> None:
        """Raise if the tokenizer's ids mean something else to this embedder."""

    def flops(self, length: int) -> float:
        """Operations to embed one row."""
        return 0.0

    def __call__(self, network: Network, batch: Batch, drop_source: Tensor | None = None) -> Tensor:
        assert self.statistics is not None
        mean, std = self.statistics
        return (self.raw(network, batch, _keep_all(batch) if drop_source is None else drop_source) - mean) / std

    def measure(self, network: Network, batch: Batch) -> None:
        """Take the statistics from the valid positions of these rows."""
        values = torch.cat([self.raw(network, part, _keep_all(part)).cpu()[part.is_valid] for part in batch.split(4)])
        # Rounded, so that machines which sum in another order still agree.
        self.statistics = (float(f"{values.mean():.3g}"), float(f"{values.std():.3g}"))


def _keep_all(batch: Batch) -> Tensor:
    return torch.zeros(len(batch), dtype=torch.bool)


class T5Encoder(Embedder):
    """The paper's: the last hidden state of a frozen T5 encoder.

    Args:
        name: A T5-family model, as a hub name or a folder.
        mean: Mean of its outputs. Unset, it is 0 for T5-small and measured for any other.
        std: Their standard deviation. Unset, it is 0.2 for T5-small and measured for any other.
    """

    def __init__(self, name: str = T5_SMALL, mean: float | None = None, std: float | None = None) -> None:
        require((mean is None) == (std is None), "Set the embedder's mean and std together, or neither.")
        require_positive(std=std)
        self.name = name
        if mean is not None and std is not None:
            self.statistics = (mean, std)
        else:
            self.statistics = (0.0, 0.2) if name == T5_SMALL else None

    def _load(self, what: Any, **options: Any) -> Any:
        try:
            return what.from_pretrained(self.name, **options)
        except (OSError, ValueError) as error:
            raise ElfError(f"Cannot load the encoder '{self.name}': {first_line(error)}") from error

    @cached_property
    def config(self) -> Any:
        from transformers import AutoConfig

        config = self._load(AutoConfig, trust_remote_code=False)
        require(config.model_type in ("t5", "mt5", "umt5"), f"'{self.name}' is a {config.model_type}, not a T5 model.")
        return config

    @cached_property
    def model(self) -> Any:
        from transformers import AutoModelForTextEncoding

        model = self._load(AutoModelForTextEncoding, config=self.config, dtype=torch.float32)
        use_fast_products(model)
        return model.eval().requires_grad_(False)

    @property
    def width(self) -> int:
        return self.config.d_model

    def check(self, tokenizer: Tokenizer) -> None:
        require(
            len(tokenizer) <= self.config.vocab_size and tokenizer.has_pieces_of(Tokenizer.load(self.name)),
            f"The tokenizer ({len(tokenizer):,} tokens) does not fit the encoder '{self.name}', which has another "
            f"vocabulary. Use --data.tokenizer {self.name}.",
        )

    def flops(self, length: int) -> float:
        config = self.config
        inner = config.num_heads * config.d_kv
        weights = config.d_model * (4 * inner + (3 if config.is_gated_act else 2) * config.d_ff)
        return config.num_layers * length * (2 * weights + 4 * length * inner)

    @torch.no_grad()
    def raw(self, network: Network, batch: Batch, drop_source: Tensor) -> Tensor:
        device = network.device
        if self.model.device != device:
            self.model.to(device)
        is_source, is_valid = to_device(batch.is_source, device), to_device(batch.is_valid, device)
        others_see = is_valid & ~(is_source & to_device(drop_source, device)[:, None])
        visible = torch.where(is_source[:, :, None], is_source[:, None, :], others_see[:, None, :])
        # transformers adds a 4-D mask to the scores as it is, so a mask of 0 and 1 would be silently wrong.
        mask = torch.where(visible, 0.0, torch.finfo(torch.bfloat16).min)[:, None]
        with network.blocks.autocast(device):
            return self.model(input_ids=to_device(batch.tokens, device), attention_mask=mask).last_hidden_state.float()


class T5TokenTable(T5Encoder):
    """T5's frozen input table: embeddings without context.

    Args:
        name: A T5-family model, as a hub name or a folder.
    """

    def __init__(self, name: str = T5_SMALL) -> None:
        super().__init__(name)
        self.statistics = None

    def flops(self, length: int) -> float:
        return 0.0

    def raw(self, network: Network, batch: Batch, drop_source: Tensor) -> Tensor:
        return to_device(self.model.get_input_embeddings()(batch.tokens), network.device)


class _Table(Embedder):
    def __init__(self, width: int) -> None:
        require_at_least(1, width=width)
        self._width = width

    @property
    def width(self) -> int:
        return self._width


class GaussianTable(_Table):
    """A frozen table of standard normal rows.

    Args:
        width: Width of an embedding.
        seed: Seed of the table.
    """

    def __init__(self, width: int = 512, seed: int = 0) -> None:
        super().__init__(width)
        require_at_least(0, seed=seed)
        self.seed = seed
        self._rows: dict[int, Tensor] = {}

    def _row(self, token: int) -> Tensor:
        if token not in self._rows:  # numpy's legacy stream is frozen, so a stored model always finds its table again
            self._rows[token] = torch.from_numpy(np.random.RandomState([self.seed, token]).randn(self.width)).float()
        return self._rows[token]

    def raw(self, network: Network, batch: Batch, drop_source: Tensor) -> Tensor:
        present, places = batch.tokens.unique(return_inverse=True)
        table = torch.stack([self._row(token) for token in present.tolist()])
        return to_device(table, network.device)[to_device(places, network.device)]


class LearnedTable(_Table):
    """The rows of the network's unembedding, scaled to unit RMS at every step.

    Args:
        width: Width of an embedding.
    """

    tied = True

    def __init__(self, width: int = 512) -> None:
        super().__init__(width)

    def raw(self, network: Network, batch: Batch, drop_source: Tensor) -> Tensor:
        classes = network.unembedding.classes(to_device(batch.tokens, network.device))
        return F.rms_norm(F.embedding(classes, network.unembedding.weight), (self.width,), eps=1e-12)
