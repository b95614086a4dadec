"""What the families over embeddings share: an embedder, its statistics, and the cache of its embeddings."""

from typing import Any, ClassVar

from torch import Tensor

from elf_lightning.core.family import CacheFilling
from elf_lightning.core.network import FROZEN
from elf_lightning.data.rows import Rows
from elf_lightning.families.common.embedding_cache import EmbeddingCache
from elf_lightning.networks import Embedder, T5Encoder
from elf_lightning.networks.embedded import EmbeddedNetwork
from elf_lightning.runtime.errors import require, require_at_least, require_within
from elf_lightning.tokenizer import Tokenizer

_TOKENS_TO_MEASURE = 16384


class UsesEmbedder:
    """The methods of `Family` that concern its embedder. It goes before `Family` among a family's bases."""

    #: A stored tensor whose last dimension is the embeddings' width.
    width_tensor: ClassVar[str]

    def __init__(self, embedder: Embedder | None, prompt_share: float, embedding_cache_gb: float) -> None:
        require_at_least(0, embedding_cache_gb=embedding_cache_gb)
        require_within(0, 1, prompt_share=prompt_share)
        self.embedder = embedder or T5Encoder()
        self.prompt_share, self.embedding_cache_gb = prompt_share, embedding_cache_gb
        self.cache: EmbeddingCache | None = None
        self._stored_width: int | None = None

    @property
    def embedding_width(self) -> int:
        """A stored model states it, so one for text needs nothing of its encoder."""
        return self._stored_width or self.embedder.width

    @property
    def tokenizer_name(self) -> str | None:
        return self.embedder.tokenizer_name

    @property
    def reads_any_token(self) -> bool:
        return not self.embedder.tied

    def fetch(self) -> None:
        self.embedder.fetch()

    def check(self, tokenizer: Tokenizer, length: int) -> None:
        self.embedder.check(tokenizer, length)

    def prepare_embedder(self, network: EmbeddedNetwork, rows: Rows | None, skips_fill: bool = False) -> None:
        """Measure its statistics where they are not known, and set up the cache."""
        embedder = self.embedder
        if rows is None:
            require(embedder.statistics, "The weights do not state their embedder's mean and std. Set both.")
            return
        if embedder.statistics is None:
            embedder.measure(network, rows.batch(range(min(len(rows), 1 + _TOKENS_TO_MEASURE // rows.layout.length))))
        self.cache = EmbeddingCache.shared(embedder, rows, network.embedding_width, self.embedding_cache_gb, skips_fill)

    def measured(self) -> list[float]:
        return list(self.embedder.statistics or ())

    def restore(self, measured: list[float], tensors: dict[str, Tensor]) -> None:
        stored = tensors.get(self.width_tensor)
        self._stored_width = stored.shape[-1] if stored is not None and stored.dim() else None
        if measured:
            self.embedder.statistics = tuple(measured)
        self.build_on({name.removeprefix(FROZEN): y for name, y in tensors.items() if name.startswith(FROZEN)})

    @property
    def pretraining(self) -> dict[str, Any] | None:
        return self.embedder.pretraining

    def build_on(self, tensors: dict[str, Tensor]) -> None:
        self.embedder.load(tensors)

    def frozen_tensors(self) -> dict[str, Tensor]:
        return {FROZEN + name: tensor for name, tensor in self.embedder.tensors().items()}

    def flops_to_prepare(self) -> float:
        return self.cache.flops() if self.cache else 0.0

    def cache_filling(self) -> CacheFilling:
        return self.cache.filling() if self.cache else CacheFilling()

    def skip_measuring(self) -> None:
        self.embedder.statistics = self.embedder.statistics or (0.0, 1.0)

    def progress_note(self) -> str:
        filled = self.cache.filled if self.cache else 1.0
        return f"{filled:.0%} embedded, then faster" if filled < 0.95 else ""
