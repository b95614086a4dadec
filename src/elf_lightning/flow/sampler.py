"""From noise to embeddings, by the ODE or the SDE."""

from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass, replace
from typing import Literal, Self

import numpy as np
import torch
from torch import Tensor

from elf_lightning.core.passes import count_rows
from elf_lightning.core.randomness import Rngs
from elf_lightning.core.sampling import BaseSampler
from elf_lightning.flow.interface import Denoiser
from elf_lightning.flow.momentum import with_momentum
from elf_lightning.flow.path import NOISE_SCALE, gap, interpolate, logit_normal_grid, per_row, pin, shifted
from elf_lightning.layers import graphs
from elf_lightning.runtime.errors import require, require_at_least, require_positive

#: From this many positions on, a CPU gains nothing from a larger batch.
_POSITIONS_THAT_FILL_A_CPU = 512


@dataclass(frozen=True)
class Field:
    """The network's clean prediction for rows with given sources and guidance.

    Attributes:
        source: (B, L, D) embeddings, read at the source's positions.
        is_source: (B, L).
        guidance: (B,) the learned guidance ω.
        source_guidance: w. Any value but 1 also predicts without the source.
        direction: (D,) the model's repetition direction, if it has one.
        compiled: Whether an Euler step through it is one compiled graph, with all of the network.
    """

    network: Denoiser
    source: Tensor
    is_source: Tensor
    guidance: Tensor
    source_guidance: float = 1.0
    compiled: bool = False
    direction: Tensor | None = None

    def pin(self, y: Tensor) -> Tensor:
        return pin(y, self.source, self.is_source)

    def __call__(self, z: Tensor, c: Tensor, t: Tensor) -> Tensor:
        if self.source_guidance == 1:
            return self.pin(self.network.denoise(z, c, t, self.guidance))
        inputs = z, c, t, self.guidance
        bare = *(y.masked_fill(self.is_source[..., None], 0) for y in (z, c)), t, self.guidance
        if z.is_cpu and not self.compiled and z.shape[:2].numel() >= _POSITIONS_THAT_FILL_A_CPU:
            with_source, without = self.network.denoise(*inputs), self.network.denoise(*bare)  # in half the memory
        else:
            with_source, without = self.network.denoise(*map(torch.cat, zip(inputs, bare, strict=True))).chunk(2)
        return self.pin(without + self.source_guidance * (with_source - without))


@dataclass(frozen=True)
class State:
    """Where a sampler stands. A subclass may add what its steps carry along, such as a momentum.

    Attributes:
        z: (B, L, D) the point on the path. The last one is decoded.
        prediction: (B, L, D) the latest clean prediction, which is the next pass's self-condition.
    """

    z: Tensor
    prediction: Tensor


@dataclass(frozen=True)
class _Moving(State):
    mean_velocity: Tensor


@dataclass(frozen=True)
class Interval:
    """One step's part of the path.

    Attributes:
        t: (B,) each row's time before the step.
        t_next: (B,) and after it.
        number: Counts the steps from 0.
        noise: Draws fresh standard normal noise, from each row's own stream.
    """

    t: Tensor
    t_next: Tensor
    number: int
    is_last: bool
    noise: Callable[[], Tensor]


def euler_move(z: Tensor, prediction: Tensor, t: Tensor, duration: Tensor) -> Tensor:
    """The velocity at `z`, which is (prediction − z) / (1 − t), times each row's `duration`."""
    return per_row(duration / gap(t)) * (prediction - z)


@dataclass(frozen=True)
class Sampler(BaseSampler):
    """How samples are drawn. The defaults are the paper's headline setting for text.

    A variant overrides `step`, or `times` for another grid.

    Args:
        steps: Number of denoising steps. One decoding pass follows them.
        gamma: How much fresh noise each step mixes in. 0 is the ODE.
        guidance: The learned self-conditioning guidance ω. Training covers 0.5 to 5.
        source_guidance: Guidance w toward the source or the prompt. Any value but 1 doubles the work.
        time_grid: Spacing of the steps: drawn per sample like the training times, or even.
        rule: The update. `released` and `printed` are the SDE's, as in the authors' code and as in their paper.
            `renoise` drops the state after each pass, and noises the prediction anew. `refine` and `refine_fresh` are
            for MMD's students: every pass is at t = 0, with the same noise or with fresh. Only the SDE has a `gamma`.
        noise_scale: Scale of the noise that samples start from. Less gives likelier and less varied text.
        early_stop: Take the first steps of a grid of this many times the passes, and decode the last prediction.
        time_shift: Move the grid toward the noise: t becomes t / (s − (s − 1)·t).
        momentum: How far each velocity is pushed away from the average of those before it.
        renoise_scale: Scale of the fresh noise under the rule `renoise`.
        probe_guidance: λ. Above 1, each prediction moves away from that of the model's probe, which it must have.
        repetition_guidance: How much of the model's repetition direction is taken out of each self-condition.
    """

    steps: int = 32
    gamma: float = 1.5
    guidance: float = 3.0
    source_guidance: float = 1.0
    time_grid: Literal["logit_normal", "uniform"] = "logit_normal"
    rule: Literal["released", "printed", "renoise", "refine", "refine_fresh"] = "released"
    noise_scale: float = 1.0
    _: KW_ONLY
    early_stop: int = 1
    time_shift: float = 1.0
    momentum: float = 0.0
    renoise_scale: float = 1.2
    probe_guidance: float = 1.0
    repetition_guidance: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(0, noise_scale=self.noise_scale, momentum=self.momentum, renoise_scale=self.renoise_scale)
        require(type(self.steps) is int, f"steps must be a whole number, not {self.steps!r}.")
        require(type(self.early_stop) is int, f"early_stop must be a whole number, not {self.early_stop!r}.")
        require_at_least(1, steps=self.steps, early_stop=self.early_stop)
        require_at_least(0, probe_guidance=self.probe_guidance, repetition_guidance=self.repetition_guidance)
        require_positive(time_shift=self.time_shift)
        require_at_least(0, gamma=self.gamma, guidance=self.guidance, source_guidance=self.source_guidance)
        require(self._follows_flow or not self.momentum, f"momentum has no effect with the rule {self.rule}.")
        require(
            not self.refines or self.early_stop == self.time_shift == 1,
            f"early_stop and time_shift have no effect with the rule {self.rule}, which stays at t = 0.",
        )

    @property
    def refines(self) -> bool:
        """Whether every pass is at t = 0, so that only the self-condition moves."""
        return self.rule in ("refine", "refine_fresh")

    @property
    def _follows_flow(self) -> bool:
        return self.rule in ("released", "printed")

    @property
    def _grid_steps(self) -> int:
        """Of the whole grid. The decoding pass counts among the passes that `early_stop` multiplies."""
        return self.early_stop * (self.steps + 1) - 1

    def check(self, has_source: bool) -> None:
        require(has_source or self.source_guidance == 1, "source_guidance needs a source or a prompt.")

    def unconditional(self) -> Self:
        return replace(self, source_guidance=1.0)

    def times(self, rngs: Rngs) -> Tensor:
        """(B, steps + 1): one grid for each sample's random stream."""
        if self.time_grid == "uniform":
            return torch.linspace(0, 1, self.steps + 1).repeat(len(rngs), 1)
        return torch.from_numpy(np.stack([logit_normal_grid(rng, self.steps) for rng in rngs])).float()

    def schedule(self, rngs: Rngs) -> Tensor:
        """The times that the steps go through: the grid of `times`, as the other settings change it."""
        if self.refines:
            return torch.zeros(len(rngs), self.steps + 1)
        if self.early_stop == 1:
            times = self.times(rngs)
        else:
            times = replace(self, steps=self._grid_steps, early_stop=1).times(rngs)[:, : self.steps + 1]
        times = shifted(times, self.time_shift)
        if self.rule == "renoise":  # its last pass is at the time of the grid's last
            return times[:, -2:-1] * (torch.arange(self.steps + 1) / max(1, self.steps - 1)).clamp(max=1).sqrt()
        return times

    def step(self, field: Field, state: State, interval: Interval) -> State:
        """An Euler step. The SDE first goes back to the time α·t, with α = clip(1 − γ·(t_next − t), 0, 1)."""
        if not self._follows_flow:
            return self._predict_anew(field, state, interval)
        back = None
        if self.gamma > 0:  # the last step goes back by nothing, so that it needs no graph of its own
            noise = torch.zeros_like(state.z) if interval.is_last else interval.noise()
            back = noise, torch.full_like(interval.t, 0 if interval.is_last else self.gamma)
        as_graph = field.compiled and len(state.z) > 1
        if as_graph:
            count_rows(len(state.z) * (1 if field.source_guidance == 1 else 2))
        times = interval.t.contiguous(), interval.t_next.contiguous()
        return graphs.run(Sampler._euler_step, self, field, state, *times, back, as_graph=as_graph)

    def _euler_step(
        self, field: Field, state: State, start: Tensor, end: Tensor, back: tuple[Tensor, Tensor] | None
    ) -> State:
        """`back` holds the SDE's fresh noise, and each row's γ."""
        z, t = state.z, start
        if back is not None:
            noise, gamma = back
            alpha = (1 - gamma * (end - start)).clamp(0, 1)
            z, t = field.pin(interpolate(z, noise, alpha)), alpha * t
        prediction = field(z, state.prediction, t)
        if self.rule == "printed":
            z, t = state.z, start
        if not self.momentum:
            return State(z + euler_move(z, prediction, t, end - t), prediction)
        earlier = state.mean_velocity if isinstance(state, _Moving) else None
        length = per_row(self._grid_steps * (end - start))
        velocity, mean = with_momentum((prediction - z) / per_row(gap(t)), earlier, self.momentum, length)
        return _Moving(z + per_row(end - t) * velocity, prediction, mean)

    def _predict_anew(self, field: Field, state: State, interval: Interval) -> State:
        """A step whose next state owes nothing to the velocity."""
        prediction = field(state.z, state.prediction, interval.t)
        if self.rule == "refine" or interval.is_last:
            return State(state.z, prediction)
        scale = self.renoise_scale if self.rule == "renoise" else self.noise_scale
        return State(field.pin(interpolate(prediction, scale * interval.noise(), interval.t_next)), prediction)

    def integrate(
        self, field: Field, times: Tensor, noise: Tensor, fresh_noise: Callable[[], Tensor], draft: Tensor | None = None
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield the state and the clean prediction after each step. All noise is standard normal.

        With the embeddings of a `draft`, the path starts from them at the time `times[:, 0]`.
        """
        z = NOISE_SCALE * self.noise_scale * noise
        z = z if draft is None else torch.lerp(z, draft, per_row(times[:, 0]))
        state, last = State(field.pin(z), field.pin(torch.zeros_like(noise))), times.shape[1] - 2
        stops_short = self.early_stop > 1 or not self._follows_flow  # of t = 1, so that the prediction is the sample
        for i in range(last + 1):
            if i and self.repetition_guidance:
                assert field.direction is not None
                steered = state.prediction - self.repetition_guidance * field.direction
                state = replace(state, prediction=field.pin(steered))
            state = self.step(field, state, Interval(times[:, i], times[:, i + 1], i, i == last, fresh_noise))
            yield state.prediction if i == last and stops_short else state.z, state.prediction
