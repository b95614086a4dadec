"""The dual-mode network: one transformer that denoises embeddings and decodes them to tokens."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import torch
from torch import Tensor

from elf_lightning.layers.blocks import Stack, check_stack, rms_norm
from elf_lightning.layers.linear import zero_linear
from elf_lightning.layers.locality import Locality
from elf_lightning.layers.unembedding import Unembedding
from elf_lightning.networks.conditioning import Conditioning, ControlTokens
from elf_lightning.networks.decoders import Decoder, SharedDecoder
from elf_lightning.networks.embedded import EmbeddedNetwork
from elf_lightning.networks.inputs import Inputs, SelfConditioned
from elf_lightning.networks.predictions import CleanPrediction, Prediction
from elf_lightning.networks.sizes import Sizes
from elf_lightning.runtime.errors import require_at_least


@dataclass(frozen=True)
class Architecture:
    """The network's shape and parts. The defaults are ELF-B.

    Args:
        depth: Number of blocks.
        width: Hidden width.
        heads: Attention heads.
        bottleneck: Width that the inputs are narrowed to before the blocks.
        control_tokens: Tokens for each of time, guidance and mode.
        embedding_width: Width of the embeddings. Unset, it is the embedder's.
        vocabulary_size: Number of output tokens. Unset, it is the tokenizer's.
        inputs: How the state and the self-condition enter.
        conditioning: How time, guidance and mode reach the blocks.
        prediction: What the denoise head predicts.
        decoder: What decodes embeddings to tokens.
        neighbours: Before each block, mix in the states of this many positions on each side. The paper has none.
    """

    depth: int = 12
    width: int = 768
    heads: int = 12
    bottleneck: int = 128
    control_tokens: int = 4
    embedding_width: int | None = None
    vocabulary_size: int | None = None
    inputs: Callable[[Sizes], Inputs] = SelfConditioned
    conditioning: Callable[[Sizes], Conditioning] = ControlTokens
    prediction: Annotated[Prediction | None, CleanPrediction] = None
    decoder: Callable[[Sizes], Decoder] = SharedDecoder
    neighbours: int = 0

    def __post_init__(self) -> None:
        check_stack(self.depth, self.width, self.heads)
        require_at_least(
            1, bottleneck=self.bottleneck, control_tokens=self.control_tokens, embedding_width=self.embedding_width
        )
        require_at_least(3, vocabulary_size=self.vocabulary_size)
        Locality(neighbours=self.neighbours)


class Network(EmbeddedNetwork):
    """Plain single-device code. Compilation and sharding are applied from outside.

    Args:
        architecture: Shape and parts.
        embedding_width: D.
        token_ids: The sorted ids of the tokens that it can write.
        unknown_id: The one among them that stands for all others. The default is the first.
    """

    compiled_methods = ("enter", "predict")

    def __init__(
        self, architecture: Architecture, embedding_width: int, token_ids: Tensor, unknown_id: int = 0
    ) -> None:
        super().__init__()
        width = architecture.width
        sizes = Sizes(embedding_width, width, architecture.bottleneck, architecture.control_tokens)
        self.architecture = architecture
        self.embedding_width = embedding_width
        self.inputs = architecture.inputs(sizes)
        self.conditioning = architecture.conditioning(sizes)
        self.blocks = Stack(self.conditioning.block(width, architecture.heads) for _ in range(architecture.depth))
        self.blocks.with_locality(Locality(neighbours=architecture.neighbours))
        self.prediction = architecture.prediction or CleanPrediction()
        self.denoise_norm = rms_norm(width)
        self.denoise_head = zero_linear(width, embedding_width)
        self.decoder = architecture.decoder(sizes)
        self.unembedding = Unembedding(embedding_width, token_ids, unknown_id)

    @staticmethod
    def without_weights(architecture: Architecture, embedding_width: int, classes: int) -> "Network":
        """A network on the meta device, to count with or to assign weights to."""
        with torch.device("meta"):
            return Network(architecture, embedding_width, torch.empty(classes, dtype=torch.long))

    def forward(self, z: Tensor, c: Tensor, t: Tensor, guidance: Tensor, denoise_rows: int) -> tuple[Tensor, Tensor]:
        """Run the first `denoise_rows` rows in denoise mode and the others in decode mode.

        `z` and `c` are (B, L, D), and `t` and `guidance` are (B,). Returns the denoise rows' clean embeddings and the
        decode rows' features for the unembedding.
        """
        n, shared = denoise_rows, self.decoder.shared_rows(denoise_rows, len(z))
        decode = torch.arange(shared, device=z.device) >= n
        h = self.conditioning(self.blocks, self.enter(z[:shared], c[:shared]), t[:shared], guidance[:shared], decode)
        to_denoise, to_decode = h.split(
            [n, shared - n]
        )  # unlike two slices, its backward pass fills nothing with zeros
        return self.predict(to_denoise, z[:n], t[:n], guidance[:n]), self.decoder(to_decode, z[n:])

    def enter(self, z: Tensor, c: Tensor) -> Tensor:
        return self.inputs(z, c)

    def predict(self, h: Tensor, z: Tensor, t: Tensor, guidance: Tensor) -> Tensor:
        """The clean embeddings, from the last block's output."""
        output = self.denoise_head(self.conditioning.modulate(self.denoise_norm(h), t, guidance))
        return self.prediction.to_clean(output, z, t)

    def denoise(self, z: Tensor, c: Tensor, t: Tensor, guidance: Tensor) -> Tensor:
        run = self.forward if torch.compiler.is_compiling() else self  # a hook would break a sampler's graph
        return run(z, c, t, guidance, len(z))[0]

    def decode(self, z: Tensor, guidance: Tensor) -> Tensor:
        """The (B, L) most likely tokens at `z`."""
        return self.unembedding.best_tokens(self.decoding_features(z, guidance))

    def decoding_features(self, z: Tensor, guidance: Tensor) -> Tensor:
        return self(z, torch.zeros_like(z), torch.ones_like(guidance), guidance, 0)[1]

    def token_loss(self, features: Tensor, tokens: Tensor, weights: Tensor) -> Tensor:
        return self.unembedding.loss(features, tokens, weights)
