"""What the samplers of all families have in common."""

import warnings
from dataclasses import dataclass, field, fields, replace
from typing import Literal, Self, get_args, get_origin

from torch import Tensor

from elf_lightning.runtime.configurable import Configurable
from elf_lightning.runtime.errors import ElfError, require, require_at_least


@dataclass(frozen=True)
class BaseSampler(Configurable):
    """The `sampler:` section. A subclass's fields are numbers, strings or booleans, and a sweep can vary each.

    Args:
        candidates: Draw this many outputs, and keep the one that agrees best with the others.
    """

    candidates: int = field(default=1, kw_only=True)

    def __post_init__(self) -> None:
        require_at_least(1, candidates=self.candidates)
        for setting in fields(self):
            value, choices = getattr(self, setting.name), get_args(setting.type)
            if get_origin(setting.type) is Literal and value not in choices:
                raise ElfError(f"{setting.name} must be {' or '.join(map(str, choices))}, not {value!r}.")

    @property
    def cached_rows(self) -> int:
        """The rows that one sample holds in the network's cache. The default batch is that much smaller."""
        return 1

    def probabilities(self, logits: Tensor) -> Tensor:
        """The (N, V) chances with which this sampler picks a token."""
        return logits.softmax(-1)

    def fixed_by(self) -> str | None:
        """The setting, in words, with which this sampler draws nothing and so has one outcome."""
        return None

    def check(self, has_source: bool) -> None:
        """Raise an `ElfError` for a setting that cannot work with, or without, a source or prompt."""
        if setting := self.fixed_by():
            require(has_source, f"With {setting}, sampling has one outcome. It needs a source or a prompt.")
            require(self.candidates == 1, f"With {setting}, all candidates would be the same.")

    def warn_if_alike(self, samples_each: int) -> None:
        if samples_each > 1 and (setting := self.fixed_by()):
            warnings.warn(f"With {setting}, all {samples_each} outputs for a text are the same.", stacklevel=3)

    def unconditional(self) -> Self:
        """This sampler as a default for samples without a source or prompt."""
        return self

    def over(self, default: "BaseSampler") -> "Self | BaseSampler":
        """This sampler, with `default`'s values for the settings that its creator did not state."""
        if isinstance(default, type(self)):
            return replace(default, **self.given_arguments())
        require(
            isinstance(self, type(default)),
            f"This model takes a {type(default).__module__}.{type(default).__name__}, not a {type(self).__name__}. "
            "A mapping of settings works for any model.",
        )
        return type(self)(**{n: v for n, v in vars(default).items() if n != "_given"} | self.given_arguments())


@dataclass(frozen=True)
class Extras:
    """Requests beyond plain sampling. A family may refuse each.

    Attributes:
        noise: (B, L, D) standard normal noise to start from.
        strength: Rewrite the tokens at the positions that are not given: noise them this far, from 0 to 1, and
            denoise them again.
    """

    noise: Tensor | None = None
    strength: float | None = None
