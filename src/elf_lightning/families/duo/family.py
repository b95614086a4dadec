"""The settings of Duo, and how its network, loss and sampler fit together."""

import math

import torch
from torch import Tensor

from elf_lightning.core.batch import Batch
from elf_lightning.core.family import Family
from elf_lightning.core.losses import Losses
from elf_lightning.core.prompts import with_prompts
from elf_lightning.core.randomness import Rngs
from elf_lightning.families.common.categorical import uniform_rows
from elf_lightning.families.common.rows import (
    at,
    count_of,
    even_uniforms,
    filled,
    intact_share,
    predicted,
    training_rngs,
    training_time,
)
from elf_lightning.families.common.transformer import TimedShape
from elf_lightning.families.duo.dcd import DCD
from elf_lightning.families.duo.gaussian import CURRICULUM_WINDOW, window_for
from elf_lightning.families.duo.network import DuoNetwork
from elf_lightning.families.duo.objective import (
    RIVALS,
    blend_under_noise,
    draw_rivals,
    duo_loss,
    predict,
    replace_evenly,
)
from elf_lightning.families.duo.sampler import DuoSampler, noisy_rows, write
from elf_lightning.runtime.errors import require, require_within
from elf_lightning.tokenizer import SpecialIds


class DuoFamily(Family[DuoNetwork, DuoSampler]):
    """A bidirectional transformer that restores tokens which were replaced by random ones.

    Args:
        network: The network's shape.
        curriculum_share: The first share of the run, which trains on blends of tokens at middling noise.
        prompt_share: Share of the text rows in which a random prefix or random spans are given, as a prompt is.
    """

    Sampler = DuoSampler
    Rounds = DCD
    likelihood = "bound"

    def __init__(
        self,
        network: TimedShape = TimedShape(),  # noqa: B008 (frozen)
        curriculum_share: float = 0.5,
        prompt_share: float = 0.0,
    ) -> None:
        require_within(0, 1, curriculum_share=curriculum_share, prompt_share=prompt_share)
        self.shape, self.curriculum_share, self.prompt_share = network, curriculum_share, prompt_share
        self._curriculum_steps, self._curriculum_has_ended = 0, False

    def new_network(self, token_ids: Tensor, special: SpecialIds) -> DuoNetwork:
        return DuoNetwork(self.shape, token_ids, special)

    def stand_at(self, step: int, planned_steps: float) -> None:
        """A curriculum that has ended stays ended, however much longer the run is made."""
        end = self._curriculum_steps or self.curriculum_share * planned_steps  # a checkpoint need not state it
        self._curriculum_has_ended = step > 0 and end < step + 1
        self._curriculum_steps = max(1, int(end)) if self._curriculum_has_ended else 0

    def start_training(self, total_steps: float) -> None:
        if self.curriculum_share and not self._curriculum_has_ended:
            require(total_steps < math.inf, "The curriculum needs max_steps or max_epochs. Or set its share to 0.")
            self._curriculum_steps = int(self.curriculum_share * total_steps)

    def measured(self) -> list[float]:
        return [self._curriculum_steps]

    def restore(self, measured: list[float], tensors: dict[str, Tensor]) -> None:
        self._curriculum_steps = int(measured[0]) if measured else 0

    def prompted(self, batch: Batch, seed: int) -> Batch:
        return with_prompts(batch, self.prompt_share, seed)

    def losses(self, network: DuoNetwork, batch: Batch, seed: int, step: int | None) -> Losses:
        batch = batch if step is None else self.prompted(batch, seed)
        batch, rngs, classes = filled(batch, network.special.eos), training_rngs(batch, seed), network.classes
        x, t = network.classes_of(batch), training_time(even_uniforms(batch.slot, seed)[0])
        if step is not None and step < self._curriculum_steps:
            rivals = draw_rivals(x, classes, uniform_rows(rngs, x.shape[1], 1 + 2 * RIVALS))
            corrupted = blend_under_noise(
                network, x, batch.is_source, t, window_for(CURRICULUM_WINDOW, classes), *rivals
            )
        else:
            replacing, naming = uniform_rows(rngs, 2, x.shape[1]).unbind(1)
            corrupted = replace_evenly(network, x, batch.is_source, t, replacing, (naming * classes).long())
        return {"token_loss": (duo_loss(network, batch, x, corrupted), count_of(batch.in_loss, x.device))}

    def negative_log_likelihood(self, network: DuoNetwork, batch: Batch, seed: int) -> tuple[Tensor, Tensor]:
        return self.losses(network, batch, seed, None)["token_loss"][0], count_of(predicted(batch), network.device)

    def sample(self, network: DuoNetwork, given: Batch, sampler: DuoSampler, rngs: Rngs) -> Tensor:
        start, length = noisy_rows(network, given, rngs), given.tokens.shape[1]
        classes = write(network, start, given.is_source, sampler, lambda: uniform_rows(rngs, length))
        return network.finished_rows(given, classes)

    def token_logits(self, network: DuoNetwork, given: Batch, where: Tensor, sampler: DuoSampler, rngs: Rngs) -> Tensor:
        if not self.prompt_share:  # the network has learned to ignore its input at the start of the path
            return super().token_logits(network, given, where, sampler, rngs)
        embedded, alpha = network.embed(noisy_rows(network, given, rngs)), intact_share(torch.ones(len(given)))
        return network.unembedding(at(predict(network, embedded, alpha, given.is_source), where))
