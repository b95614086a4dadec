"""FMLM: a flow map distilled from FLM. One jump learns to land where two half jumps do."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from elf_lightning.core.batch import Batch, rows_where, to_device
from elf_lightning.core.losses import Losses
from elf_lightning.core.rounds import Round, Rounds
from elf_lightning.families.common.rows import at, count_of, even_uniforms, filled, training_rngs
from elf_lightning.families.flm.clock import time_of
from elf_lightning.families.flm.network import (
    FLMNetwork,
    Noise,
    by_row,
    capped,
    draw_noise,
    noisy_state,
    predict,
    predicted_state,
)
from elf_lightning.runtime.errors import require_at_least, require_within

#: The kinds of rows: one that stays at its time, one that jumps from noise to data, and one that jumps part of the way.
DIAGONAL, WHOLE_PATH, JUMP = range(3)


@dataclass(frozen=True)
class FMLM(Rounds[Any, FLMNetwork]):
    """FLM's distillation. It has one round, whose student serves any number of steps.

    Args:
        steps: The steps of the student's default sampler.
        gamma: That sampler's share of renewed noise.
    """

    steps: int = 32
    gamma: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, steps=self.steps)
        require_within(0, 1, gamma=self.gamma)

    def paper_name(self, teacher: str) -> str:
        return "FMLM"

    def plan(self, family: Any) -> list[Round]:
        return [Round(self.steps, {}, {"sampler": {"steps": self.steps, "rule": "jump", "gamma": self.gamma}})]

    def losses(
        self, family: Any, student: FLMNetwork, teacher: FLMNetwork, round: Round, batch: Batch, seed: int, step: int
    ) -> Losses:
        batch, kind = filled(family.prompted(batch, seed), student.special.eos), kinds(batch.slot)
        noise = draw_noise(training_rngs(batch, seed), batch.tokens.shape[1], student)
        return fmlm_losses(student, teacher, batch, kind, *spans(kind, even_uniforms(batch.slot, seed, 3)), noise)


def kinds(slots: Tensor) -> Tensor:
    """Of every 64 slots, 32 are diagonal and one takes the whole path, so small batches get that kind too."""
    return torch.where(slots % 2 == 0, DIAGONAL, torch.where(slots % 64 == 1, WHOLE_PATH, JUMP))


def spans(kind: Tensor, uniform: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's first and last τ, from three uniforms."""
    stay, distance, place = uniform
    start = place * (1 - distance)
    by_kind = torch.stack([stay, stay]), torch.stack([0 * stay, 0 * stay + 1]), torch.stack([start, start + distance])
    first, last = torch.stack(by_kind)[kind, :, torch.arange(len(kind))].unbind(1)
    return first, last


def fmlm_losses(
    student: FLMNetwork, teacher: FLMNetwork, batch: Batch, kind: Tensor, start: Tensor, end: Tensor, noise: Noise
) -> Losses:
    """The cross-entropy against the teacher on diagonal rows, and against the student's half jumps on the others."""
    s = time_of(start, student.classes)
    state = noisy_state(student, batch, s, noise, torch.arange(len(batch)))
    diagonal, jumping = rows_where(kind == DIAGONAL), rows_where(kind != DIAGONAL)
    staying, leaving = (to_device(rows, state.device) for rows in (diagonal, jumping))
    taught: list[tuple[Tensor, Tensor]] = []
    halves: list[tuple[Tensor, Tensor]] = []
    with torch.no_grad():
        if len(diagonal):
            seen = predict(teacher, batch[diagonal], noisy_state(teacher, batch, s, noise, diagonal), start[diagonal])
            taught = [(torch.ones(len(diagonal)), seen)]
        if len(jumping):
            halves = _half_jumps(student, batch[jumping], state[leaving], start[jumping], end[jumping])
    features = predict(student, batch, state, start, end)
    return {
        "diagonal_loss": _against(student, features[staying], batch.in_loss[diagonal], teacher, taught),
        "jump_loss": _against(student, features[leaving], batch.in_loss[jumping], student, halves),
    }


def _half_jumps(
    network: FLMNetwork, batch: Batch, state: Tensor, start: Tensor, end: Tensor
) -> list[tuple[Tensor, Tensor]]:
    """Each half jump's features, with its (B,) share in the one jump that lands at the same point."""
    middle = (start + end) / 2
    s, m, t = (time_of(tau, network.classes) for tau in (start, middle, end))
    first = predict(network, batch, state, start, middle)
    moved = state.lerp(predicted_state(network, first), by_row((m - s) / (1 - s + 1e-8), state.device))
    share = (1 - t) * (m - s) / ((1 - m) * (t - s) + 1e-8)
    return [(share, first), (1 - share, predict(network, batch, moved, middle, end))]


def _against(
    student: FLMNetwork, features: Tensor, in_loss: Tensor, source: FLMNetwork, mixture: list[tuple[Tensor, Tensor]]
) -> tuple[Tensor, Tensor]:
    """The cross-entropy against a mixture of `source`'s predictions, and the number of positions."""
    rows, device = rows_where(in_loss), features.device
    parts = [(to_device(share[rows, None].float(), device), at(made, in_loss)) for share, made in mixture]

    def shares_and_logits(part: slice) -> list[Tensor]:
        return [y for share, made in parts for y in (share[part], source.unembedding.target_logits(made[part]))]

    loss = student.unembedding.chunked_loss(at(features, in_loss), _cross_entropy, shares_and_logits)
    return loss, count_of(in_loss, device)


def _cross_entropy(logits: Tensor, *shares_and_logits: Tensor) -> Tensor:
    mixture = zip(shares_and_logits[::2], shares_and_logits[1::2], strict=True)
    target = sum(share * capped(of_source.float()).softmax(-1) for share, of_source in mixture)
    return -(target * capped(logits).log_softmax(-1)).sum(-1)
