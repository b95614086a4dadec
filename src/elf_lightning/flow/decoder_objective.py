"""The objective of a separate decoder's own training stage."""

from copy import copy
from dataclasses import replace

import numpy as np
import torch

from elf_lightning.core.batch import Batch
from elf_lightning.core.randomness import Purpose, row_rng
from elf_lightning.flow.objective import Objective
from elf_lightning.runtime.errors import require, require_at_least, require_within
from elf_lightning.tokenizer import Tokenizer


class DecoderObjective(Objective):
    """Decode rows only: recover the tokens from noisy embeddings of a partly masked row.

    Args:
        mask_share: Share of the valid tokens that the encoder gets masked.
        mask_token: The id that stands in for them. Unset, it is the tokenizer's, which for T5 is `<extra_id_0>`.
        decode_noise_scale: Scale of the noise.
    """

    def __init__(self, mask_share: float = 0.2, mask_token: int | None = None, decode_noise_scale: float = 5.0) -> None:
        super().__init__(0.0, decode_noise_scale=decode_noise_scale, decode_level_mean=0.5, decode_level_std=1.0)
        require_within(0, 1, mask_share=mask_share)
        require_at_least(0, mask_token=mask_token)
        self.mask_share = mask_share
        self.mask_token = mask_token

    def for_tokenizer(self, tokenizer: Tokenizer) -> "DecoderObjective":
        token = tokenizer.mask_id if self.mask_token is None else self.mask_token
        require(token < len(tokenizer), f"mask_token is {token}, but the tokenizer has {len(tokenizer):,} tokens.")
        settled = copy(self)
        settled.mask_token = token
        return settled

    def encoder_input(self, batch: Batch, seed: int) -> Batch:
        assert self.mask_token is not None
        length = batch.tokens.shape[1]
        coins = np.stack([row_rng(Purpose.MASKING, seed, slot).random(length) for slot in batch.slot.tolist()])
        masked = torch.from_numpy(coins < self.mask_share) & batch.is_valid
        tokens = batch.tokens.masked_fill(masked, self.mask_token)
        return replace(batch, tokens=tokens, index=torch.full_like(batch.index, -1))  # no longer the stored rows
