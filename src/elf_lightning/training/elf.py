"""The LightningModule with ELF's family."""

from typing import Any

from elf_lightning.families.elf import ELFFamily
from elf_lightning.flow import Objective, Sampler
from elf_lightning.networks import Architecture, Embedder, T5Encoder
from elf_lightning.settings.classes import parameters
from elf_lightning.training.module import LanguageModel


class ELF(LanguageModel):
    """An ELF model. Its arguments are spelled out, since LightningCLI reads them from this signature.

    Args:
        network: The network's shape and parts.
        embedder: What turns tokens into embeddings.
        objective: The loss.
        prompt_share: Share of the text rows in which a random prefix or random spans are given, as a prompt is.
        embedding_cache_gb: Host memory per process for embeddings that are computed once and kept. For small corpora.
        sampler: The model's default sampler. Unset, it is the paper's for the task.
    """

    Family = ELFFamily

    def __init__(
        self,
        network: Architecture = Architecture(),  # noqa: B008 (frozen)
        embedder: Embedder | None = T5Encoder(),  # noqa: B008
        objective: Objective | None = Objective(),  # noqa: B008
        prompt_share: float = 0.0,
        embedding_cache_gb: float = 0.0,
        sampler: Sampler | None = None,
        **settings: Any,
    ) -> None:
        defaults = parameters(ELF)  # they only name their classes: each family makes its own
        embedder = None if embedder is defaults["embedder"].default else embedder
        objective = None if objective is defaults["objective"].default else objective
        family = ELFFamily(network, embedder, objective, prompt_share, embedding_cache_gb)
        super().__init__(family, sampler=sampler, **settings)
