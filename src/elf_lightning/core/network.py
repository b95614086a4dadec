"""What the shared code asks of any family's network."""

from typing import ClassVar

import torch
from torch import Tensor, nn

TOKEN_IDS = "unembedding.token_ids"
#: The prefix of weights that only the loss reads. Generating and exports do without them.
LOSS_WEIGHTS = "objective."
#: Among a stored model's tensors, the prefix of those that are not the network's: see `Family.frozen_tensors`.
FROZEN = "frozen."


class TokenNetwork(nn.Module):
    """Holds all trained weights of a model. It ends in a `layers.unembedding.Unembedding` named `unembedding`."""

    #: The names of the input tables. Adam trains them instead of Muon. A table has one row for each of `token_ids`,
    #: followed by any rows of its own, such as a mask token's. Fine-tuning adds rows for new tokens.
    token_tables: ClassVar[tuple[str, ...]] = ()
    #: Methods that are compiled where the blocks are. Each of their arguments is a tensor with one entry for each row.
    compiled_methods: ClassVar[tuple[str, ...]] = ()
    #: Whether it can sample rows that are shorter than those of its training. `max_tokens` then saves work.
    takes_shorter_rows: ClassVar[bool] = False

    @property
    def token_ids(self) -> Tensor:
        """The sorted ids of the tokens that the network can write. A token's place among them is its class."""
        return self.get_buffer(TOKEN_IDS)

    @property
    def device(self) -> torch.device:
        return self.token_ids.device
