"""A trained model in memory, wherever it was read from."""

import hashlib
import json
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from elf_lightning.errors import ElfError, first_line, require
from elf_lightning.networks import Architecture, Embedder, Network
from elf_lightning.settings import SHIPPED, VARIANTS, Settings, class_names, differences, lookup, select
from elf_lightning.tokenizer import Tokenizer

FORMAT_VERSION = 1
TOKEN_IDS = "unembedding.token_ids"
#: The settings that say what the weights mean.
DEFINING = ("model.network", "model.embedder")


@dataclass(frozen=True)
class Description:
    """What a checkpoint or an export says of itself.

    Attributes:
        settings: The whole experiment.
        step: Optimizer steps taken.
        embedding_statistics: The (mean, std) that the embeddings are normalised with.
        cost: Training `tokens` and `operations`, and as `earlier_tokens` and `earlier_operations` those behind the
            weights that the run started from. A figure that is not known is left out.
        student: For a distilled model, its `steps`, and its `teacher`'s fingerprint.
        origin: The fingerprint of the weights that the run started from.
        data_digest: The digest of the training rows.
    """

    settings: Settings
    step: int = 0
    embedding_statistics: list[float] | None = None
    cost: dict[str, float] = field(default_factory=dict)
    student: Settings | None = None
    origin: str | None = None
    data_digest: str | None = None

    def to_json(self) -> str:
        return json.dumps({"format": "elf-lightning", "format_version": FORMAT_VERSION, **asdict(self)}, indent=2)

    @staticmethod
    def from_json(text: str, name: str) -> "Description":
        try:
            content = json.loads(text)
            require(content.pop("format", None) == "elf-lightning", f"{name} is not an ELF model.")
            version = content.pop("format_version")
            require(
                version <= FORMAT_VERSION,
                f"{name} has format version {version}, and this release reads up to {FORMAT_VERSION}. "
                "Upgrade elf-lightning.",
            )
            # Either would let a stranger's file reach further: into the environment, or to any importable function.
            require(
                "${" not in json.dumps(content), f"{name} has settings with ${{...}} in them, so it was not loaded."
            )
            for key in VARIANTS:
                named = lookup(content["settings"], f"{key}.class_path")
                require(isinstance(named, str), f"{name} has a damaged description of {key}.")
            return Description(**content)
        except (json.JSONDecodeError, AttributeError, KeyError, TypeError) as error:
            raise ElfError(f"{name} has a damaged description: {first_line(error)}") from error


@dataclass(frozen=True)
class Weights:
    """A network's tensors with all that is needed to use them.

    Attributes:
        name: What the user called them.
        self_described: False for the authors' files, whose settings are the user's word.
    """

    name: str
    description: Description
    tensors: dict[str, Tensor]
    tokenizer: Tokenizer
    self_described: bool = True

    @cached_property
    def fingerprint(self) -> str:
        """The same for a checkpoint and its export."""
        digest = hashlib.sha256()
        for name in sorted(self.tensors):
            digest.update(self.tensors[name].contiguous().numpy().data)
        return digest.hexdigest()

    def settings(self, keys: Sequence[str], trusted_classes: Collection[str]) -> Settings:
        """The stored settings under `keys`. They are data: they may not import a class of their choosing.

        `trusted_classes` holds the names that the user gave, in a config or on the command line.
        """
        settings = select(self.description.settings, *keys)
        foreign = sorted(class_names(settings) - {*SHIPPED, *trusted_classes})
        require(
            not foreign,
            f"{self.name} names the class {', '.join(foreign)}, and a file alone may not run code. If you trust that "
            "class, add the --config that names it.",
        )
        return settings

    def network(self, architecture: Architecture, embedder: Embedder) -> Network:
        """A network of this architecture with a copy of these tensors. The embedder gets the statistics they know."""
        tensors, size = self.tensors, architecture.vocabulary_size or len(self.tokenizer)
        if not self.self_described:
            tensors = tensors | {TOKEN_IDS: torch.arange(size)}
        # Our own files state their width, so a text model needs nothing of its encoder.
        own_width = len(tensors.get("denoise_head.bias", ())) if self.self_described else None
        width = architecture.embedding_width or own_width or embedder.width
        network = Network.without_weights(architecture, width, max(1, len(tensors.get(TOKEN_IDS, ()))))
        wanted = network.state_dict()
        for name in [*wanted, *tensors]:
            shapes = [tuple(side[name].shape) if name in side else "absent" for side in (tensors, wanted)]
            require(
                shapes[0] == shapes[1],
                f"{self.name} does not fit the config: '{name}' is {shapes[0]} in the weights and {shapes[1]} in the "
                "config's network.",
            )
        network.load_state_dict(
            {name: tensors[name].to(like.dtype, copy=True) for name, like in wanted.items()}, assign=True
        )
        if statistics := self.description.embedding_statistics:
            embedder.statistics = tuple(statistics)
        require(embedder.statistics, f"{self.name} does not state its embedder's mean and std. Set both in the config.")
        return network

    def require_same_model(self, settings: Settings) -> None:
        """Refuse what shapes cannot show, such as another number of heads or another encoder."""
        changed = differences(select(self.description.settings, *DEFINING), select(settings, *DEFINING))
        require(
            not (changed and self.self_described),
            f"{self.name} does not fit the config, which changes {'; '.join(changed.values())}.",
        )
