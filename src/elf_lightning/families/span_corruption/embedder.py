"""The pretrained encoder as ELF's embedder."""

from dataclasses import asdict

import torch
from torch import Tensor

from elf_lightning.core.batch import Batch, to_device
from elf_lightning.core.network import TOKEN_IDS
from elf_lightning.families.span_corruption.network import EncoderNetwork, EncoderShape
from elf_lightning.layers.compilation import accelerate
from elf_lightning.networks import Embedder, GaussianTable
from elf_lightning.networks.embedded import EmbeddedNetwork
from elf_lightning.networks.embedders.passes import visible_positions
from elf_lightning.runtime.errors import ElfError, first_line, require
from elf_lightning.tokenizer import SpecialIds

#: The encoder reads no special token by its role.
_ANY_SPECIAL = SpecialIds(0, 0, 0)


class CorpusEncoder(Embedder):
    """An encoder that the run's first stage pretrains on its data. Checkpoints and exports carry its weights.

    Args:
        depth: Number of blocks.
        width: Hidden width, which is the embeddings'.
        heads: Attention heads.
    """

    statistics = None
    normalises_channels = True

    def __init__(self, depth: int = 6, width: int = 512, heads: int = 8) -> None:
        self.shape, self.width = EncoderShape(depth, width, heads), width
        self.pretraining = {"class_path": "SpanCorruption", "network": asdict(self.shape)}
        self._encoder: EncoderNetwork | None = None
        self._known_ids = torch.empty(0, dtype=torch.long)
        self._new_tokens = GaussianTable(width)

    @property
    def encoder(self) -> EncoderNetwork:
        require(self._encoder, "CorpusEncoder has no weights. `elf fit` trains them, as a first stage.")
        assert self._encoder is not None
        return self._encoder

    def tensors(self) -> dict[str, Tensor]:
        return {name: tensor.cpu() for name, tensor in self.encoder.state_dict().items()}

    def load(self, tensors: dict[str, Tensor]) -> None:
        """Of a first stage's tensors, it leaves out the decoder's."""
        with torch.device("meta"):
            token_ids = torch.empty(max(1, len(tensors.get(TOKEN_IDS, ()))), dtype=torch.long)
            encoder = EncoderNetwork(self.shape, token_ids, _ANY_SPECIAL)
        of_encoder = {
            name: tensor.clone() for name, tensor in tensors.items() if not name.startswith(("decoder", "sentinels"))
        }
        try:
            encoder.load_state_dict(of_encoder, assign=True)
        except RuntimeError as error:
            cause = first_line(RuntimeError(str(error).partition("\n")[2]))[:200]
            raise ElfError(f"The encoder's weights do not fit model.embedder: {cause}") from error
        self._encoder, self._known_ids = encoder.eval().requires_grad_(False), of_encoder[TOKEN_IDS]

    def flops(self, length: int) -> float:
        weights = sum(weight.numel() for weight in self.encoder.blocks.parameters() if weight.dim() == 2)
        return 2 * weights * length + 4 * len(self.encoder.blocks) * self.width * length**2

    @torch.no_grad()
    def raw(self, network: EmbeddedNetwork, batch: Batch, drop_source: Tensor) -> Tensor:
        encoder, device, blocks = self.encoder.to(network.device), network.device, network.blocks
        if (encoder.blocks.bf16, encoder.blocks.compiled) != (blocks.bf16, blocks.compiled):
            accelerate(encoder, blocks.bf16, blocks.compiled)
        embedded = encoder.embed(encoder.unembedding.classes(to_device(batch.tokens, device)))
        if (is_new := ~torch.isin(batch.tokens, self._known_ids)).any():  # fine-tuning must still tell them apart
            drawn = self._new_tokens.raw(network, batch, drop_source) * encoder.unembedding.weight.std()
            embedded = torch.where(to_device(is_new, device)[..., None], drawn * self.width**0.5, embedded)
        visible = visible_positions(batch, batch.is_source & drop_source[:, None], device)
        return encoder.encode(embedded, visible[:, 0]).float()
