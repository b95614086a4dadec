"""The two short passes that give a trained model something to guide its sampler. Its own weights stay as they are."""

import warnings
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from elf_lightning.core.batch import Batch, to_device
from elf_lightning.core.losses import Losses
from elf_lightning.core.ngrams import repeated_4grams
from elf_lightning.core.randomness import Purpose, normal_rows, row_rng, seeded
from elf_lightning.core.ranks import gather_or_raise, rank_and_count, rank_slice
from elf_lightning.core.rounds import Round, RoundData, Rounds
from elf_lightning.flow import Objective, Sampler
from elf_lightning.flow.draws import Draws
from elf_lightning.flow.path import pin
from elf_lightning.networks import Network
from elf_lightning.networks.guides import DIRECTION, ProbeHead, hidden_after, probe_of
from elf_lightning.runtime.errors import require_at_least, require_within
from elf_lightning.tokenizer import Tokenizer

_POSITIONS_PER_BATCH = 8192


@dataclass(frozen=True)
class _Guide(Rounds[Any, Network]):
    """One round, whose student is its teacher with a guide. The report tries the guide at several strengths."""

    teacher_samples_alike: ClassVar[bool] = False

    def paper_system(self, teacher: str, round: Round, family: Any) -> str | None:
        return teacher

    def _evaluation(self, setting: str, strengths: list[float]) -> dict[str, Any]:
        grids = self.sweep if isinstance(self.sweep, list) else [self.sweep]
        return {"evaluation": {"sweep": [{setting: strengths} | grid for grid in grids]}}


@dataclass(frozen=True)
class Probe(_Guide):
    """Trains the probe of probe guidance, for 10,000 steps unless a length is set.

    It is our reconstruction, from a summary of arXiv:2609.19356.

    Args:
        probe_block: The block, counted from 0, whose output it reads. Unset, it is a sixth of the way up.
        probe_strengths: The values of `sampler.probe_guidance` that the report tries.
    """

    probe_block: int | None = None
    probe_strengths: list[float] = field(default_factory=lambda: [1.5, 2.0, 3.0])

    def plan(self, family: Any) -> list[Round]:
        require_within(0, family.architecture.depth - 1, probe_block=self.probe_block)
        settings = self._evaluation("probe_guidance", self.probe_strengths)
        defaults = {"max_steps": 10_000, "warmup_steps": 100}
        record = {"probe_block": self.probe_block}
        return [Round(0, record, settings | {"ema": {"warmup": True}}, name="probe", defaults=defaults)]

    def adapt(self, family: Any, student: Network, seed: int) -> None:
        block = min(4, len(student.blocks) // 6) if self.probe_block is None else self.probe_block
        family.guides = family.guides._replace(probe_block=block)
        with seeded(seed):
            family.guides.add_to(student)
        probe_of(student.requires_grad_(False)).requires_grad_(True)

    def losses(
        self, family: Any, student: Network, teacher: Network, round: Round, batch: Batch, seed: int, step: int
    ) -> Losses:
        objective = _ProbeObjective(family.objective, probe_of(student))
        return family.losses_of(objective, teacher, batch, seed, training=True)


class _ProbeObjective(Objective):
    """The probe predicts the plain x, on the denoise rows of the model's `own` objective."""

    def __init__(self, own: Objective, probe: ProbeHead) -> None:
        super().__init__(1.0, own.self_cond_share, own.drop_source_share, *own.time)
        self.probe = probe

    def losses(self, network: Any, x: Tensor, batch: Batch, draws: Draws) -> Losses:
        x, weights = self.without_dropped_sources(x, batch, draws), to_device(self.position_weights(batch), x.device)
        regression = self.regression(network, x, to_device(batch.is_source, x.device), draws)._replace(target=x)
        t, guidance = (to_device(y, x.device) for y in (draws.times[:, 0], draws.guidance))
        guess = self.probe(hidden_after(network, self.probe.block, regression.z, regression.c, t, guidance))
        return {"probe_loss": (self.denoise_loss(guess, regression, weights, batch, draws), weights.sum())}


@dataclass(frozen=True)
class RepetitionDirection(_Guide):
    """Finds the direction in which the predictions of repetitive samples differ from the others' (arXiv:2607.00588).

    Args:
        direction_samples: The samples that it is estimated from.
        direction_steps: Their steps.
        direction_strengths: The values of `sampler.repetition_guidance` that the report tries.
    """

    direction_samples: int = 400
    direction_steps: int = 64
    direction_strengths: list[float] = field(default_factory=lambda: [2.0])

    def __post_init__(self) -> None:
        super().__post_init__()
        require_within(3, 1_000_000, direction_samples=self.direction_samples)
        require_at_least(2, direction_steps=self.direction_steps)

    def plan(self, family: Any) -> list[Round]:
        # A round is stored after a step. The first of a warm-up has the rate 0, so it changes no weight.
        idle = {"trainer": {"max_steps": 1}, "model": {"schedule": {"warmup_steps": 1}}}
        settings = self._evaluation("repetition_guidance", self.direction_strengths) | idle
        record = {"direction_samples": self.direction_samples, "direction_steps": self.direction_steps}
        return [Round(0, record, settings, name="repetition")]

    def adapt(self, family: Any, student: Network, seed: int) -> None:
        family.guides = family.guides._replace(has_direction=True)
        family.guides.add_to(student)

    def losses(
        self, family: Any, student: Network, teacher: Network, round: Round, batch: Batch, seed: int, step: int
    ) -> Losses:
        return family.losses(student, batch, seed, step)

    @torch.no_grad()
    def start(
        self, family: Any, student: Network, teacher: Network, data: RoundData, tokenizer: Tokenizer, sampler: Any
    ) -> None:
        sampler = replace(sampler, steps=self.direction_steps, repetition_guidance=0.0)
        if not data.rows.layout.has_source:
            sampler = replace(sampler.unconditional(), gamma=1.0, guidance=3.0)
        numbers = rank_slice(self.direction_samples, *rank_and_count())
        size = max(1, _POSITIONS_PER_BATCH // data.rows.layout.length)
        sample = partial(_repetition_and_mean, family, teacher, sampler, data, tokenizer)
        shares = gather_or_raise(lambda: [sample(numbers[i : i + size]) for i in range(0, len(numbers), size)])
        repetition, means = map(torch.cat, zip(*(part for share in shares for part in share), strict=True))
        student.get_buffer(DIRECTION).copy_(to_device(direction_of(repetition, means), student.device))


def direction_of(repetition: Tensor, means: Tensor) -> Tensor:
    """The unit vector from the least repetitive third's mean prediction to the most repetitive third's."""
    if repetition.min() == repetition.max():
        warnings.warn("No sample repeats itself more than another, so repetition_guidance does nothing.", stacklevel=2)
        return torch.zeros_like(means[0])
    ranked, third = means[repetition.argsort(stable=True)], len(means) // 3
    return torch.nn.functional.normalize(ranked[-third:].mean(0) - ranked[:third].mean(0), dim=0)


def _repetition_and_mean(
    family: Any, network: Network, sampler: Sampler, data: RoundData, tokenizer: Tokenizer, numbers: range
) -> tuple[Tensor, Tensor]:
    """Of each of these samples: its share of repeated word 4-grams, and its prediction's mean outside the source."""
    given = data.rows.batch(np.array(numbers) % len(data.rows))
    rngs = [row_rng(Purpose.TRAINING, data.seed, number, 2) for number in numbers]  # not those that are evaluated
    flow = family.field_of(network, given, sampler)
    noise = partial(normal_rows, rngs, (given.tokens.shape[1], network.embedding_width), network.device)
    sums = []
    for z, prediction in sampler.integrate(flow, to_device(sampler.schedule(rngs), network.device), noise(), noise):  # noqa: B007
        sums.append(pin(prediction, prediction.new_zeros(()), flow.is_source).sum(1))
    means = torch.stack(sums[:-1]).mean(0).cpu() / (~given.is_source).sum(1, keepdim=True)
    rows = zip(network.decode(z, flow.guidance).cpu(), given.is_source, strict=True)
    texts = tokenizer.decode([tokens[~is_source].tolist() for tokens, is_source in rows])
    return torch.tensor([repeated_4grams([text.split()]) for text in texts]), means
