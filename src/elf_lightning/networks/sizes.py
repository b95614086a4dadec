"""The sizes that the parts of ELF's network share."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Sizes:
    """What a part of the network needs to know of the whole."""

    embedding_width: int
    width: int
    bottleneck: int
    control_tokens: int
