"""The training objective: flow matching on denoise rows and cross-entropy on decode rows, in one pass."""

from copy import deepcopy
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call

from elf_lightning.core.batch import Batch, rows_where, to_device
from elf_lightning.core.losses import Losses, Term
from elf_lightning.core.randomness import Purpose, normal_rows, row_rng, spread_evenly
from elf_lightning.flow.draws import Draws
from elf_lightning.flow.extra_loss import ExtraLoss, Outputs, outputs_of
from elf_lightning.flow.interface import DualModeNetwork
from elf_lightning.flow.path import TIME_MEAN, TIME_STD, gap, interpolate, logit_normal, per_row, pin, training_guidance
from elf_lightning.runtime.configurable import Configurable
from elf_lightning.runtime.errors import require, require_at_least, require_within
from elf_lightning.tokenizer import Tokenizer


class Regression(NamedTuple):
    """What denoise rows ask of the network: from `z` and `c`, predict `target`, at a weight per row."""

    z: Tensor
    c: Tensor
    target: Tensor
    weight: Tensor


class Objective(Configurable, nn.Module):
    """ELF's mixed objective, with self-conditioning and learned guidance. A subclass may own weights.

    Args:
        denoise_share: Share of rows that train the denoise mode. The others train the decode mode.
        self_cond_share: Share of denoise rows that are self-conditioned, and so learn guidance.
        drop_source_share: Share of pairs that do not see their source, which source guidance needs.
        time_mean: Mean of the logit of a denoise row's time. Lower means noisier.
        time_std: Its standard deviation.
        decode_noise_scale: Scale of the noise on decode rows: 5 for text, 1 for pairs.
        decode_level_mean: Mean of the logit of the signal's share on decode rows.
        decode_level_std: Its standard deviation.
        extra_losses: Losses that are added to these two, by the names that they are logged under.
    """

    #: The parts that share one denominator. Any other that a subclass returns beside them is a term of its own.
    shared_parts: ClassVar[tuple[str, ...]] = ("denoise_loss", "decode_loss")

    def __init__(
        self,
        denoise_share: float = 0.8,
        self_cond_share: float = 0.5,
        drop_source_share: float = 0.1,
        time_mean: float = TIME_MEAN,
        time_std: float = TIME_STD,
        decode_noise_scale: float = 5.0,
        decode_level_mean: float = 0.8,
        decode_level_std: float = 0.8,
        extra_losses: dict[str, ExtraLoss] | None = None,
    ) -> None:
        super().__init__()
        require_within(
            0, 1, denoise_share=denoise_share, self_cond_share=self_cond_share, drop_source_share=drop_source_share
        )
        require_at_least(0, time_std=time_std, decode_noise_scale=decode_noise_scale, decode_level_std=decode_level_std)
        self.denoise_share = denoise_share
        self.self_cond_share = self_cond_share
        self.drop_source_share = drop_source_share
        self.time = (time_mean, time_std)
        self.decode_noise_scale = decode_noise_scale
        self.decode_level = (decode_level_mean, decode_level_std)
        self.extra_losses = extra_losses or {}
        for name in self.extra_losses:
            is_taken = name in (*self.shared_parts, "loss", "lr", "gradient_norm", "epoch")
            require(name.isidentifier() and not is_taken, f"An extra loss cannot be named '{name}'.")

    def new_weights(self, width: int, embedding_width: int) -> nn.Module:
        """A subclass's and the extra losses'. The network holds them as `objective`, so they are trained and saved."""
        weights = nn.ParameterDict({name.replace(".", "/"): deepcopy(w) for name, w in self.named_parameters()})
        for name, extra in self.extra_losses.items():
            weights.add_module(f"{name}_head", extra.new_head(width, embedding_width))
        return weights

    def losses(self, network: DualModeNetwork, x: Tensor, batch: Batch, draws: Draws) -> Losses:
        """`forward`, with the weights that the network holds in place of this object's."""
        trained = network.get_submodule("objective").named_parameters(recurse=False)
        weights: dict[str, Tensor] = {name.replace("/", "."): weight for name, weight in trained}
        losses: Losses = functional_call(self.to(x.device), weights, (network, x, batch, draws))
        if losses.keys().isdisjoint(self.shared_parts):
            return losses
        return {name: part if name in self.shared_parts else Term(*part) for name, part in losses.items()}

    def loss_weights(self, batch: Batch, seed: int) -> dict[str, Tensor]:
        """The weights that `forward` will return, on the host. Only running a subclass's `forward` tells its own."""
        if type(self).forward is not Objective.forward:
            return {}
        by_row, is_decode = self.position_weights(batch).sum(1), self.draw(batch, seed, 0, torch.device("cpu")).decode
        denoise, decode = by_row[~is_decode].sum(), by_row[is_decode].sum()
        extras = {name: denoise + decode * extra.with_decode_rows for name, extra in self.extra_losses.items()}
        return {"denoise_loss": denoise, "decode_loss": decode} | extras

    def draw(self, batch: Batch, seed: int, width: int, device: torch.device) -> Draws:
        """A row's draws follow from the seed and its slot, whichever rank or micro-batch it lands in."""
        length = batch.tokens.shape[1]
        rngs = [row_rng(Purpose.TRAINING, seed, slot) for slot in batch.slot.tolist()]
        decode, denoise_slot = spread_evenly(batch.slot, 1 - self.denoise_share)
        coins = _stack([rng.random(2) for rng in rngs])
        return Draws(
            decode=decode,
            use_self_cond=spread_evenly(denoise_slot, self.self_cond_share)[0] & ~decode,
            drop_source=(coins[:, 0] < self.drop_source_share) & batch.is_source.any(1),
            guidance=training_guidance(coins[:, 1]),
            noise=normal_rows(rngs, (length, width), device),
            decode_level=_stack([logit_normal(rng, length, *self.decode_level) for rng in rngs]),
            times=_stack([self.draw_times(rng) for rng in rngs]),
        )

    def draw_times(self, rng: np.random.Generator) -> np.ndarray:
        return logit_normal(rng, 1, *self.time)

    def for_tokenizer(self, tokenizer: Tokenizer) -> "Objective":
        """This objective, with any token ids that it leaves to the tokenizer."""
        return self

    def encoder_input(self, batch: Batch, seed: int) -> Batch:
        """The rows as the embedder gets them."""
        return batch

    def position_weights(self, batch: Batch) -> Tensor:
        return batch.in_loss.float()

    def forward(self, network: DualModeNetwork, x: Tensor, batch: Batch, draws: Draws) -> Losses:
        """The losses of a batch with the embeddings `x` (B, L, D), in which no source is zeroed yet."""
        device, x = x.device, self.without_dropped_sources(x, batch, draws)
        weights = self.position_weights(batch)
        denoise, decode = rows_where(~draws.decode), rows_where(draws.decode)
        denoise_draws, decode_draws = draws[denoise], draws[decode]

        is_source = to_device(batch.is_source[denoise], device)
        regression = self.regression(network, x[to_device(denoise, device)], is_source, denoise_draws)
        level = to_device(decode_draws.decode_level, device)[..., None]
        corrupted = torch.lerp(self.decode_noise_scale * decode_draws.noise, x[to_device(decode, device)], level)

        # Both heads join the graph even when one has no rows: ranks must agree on which weights get gradients.
        with outputs_of(network.blocks if self.extra_losses else ()) as hidden:
            prediction, features = network(
                torch.cat([regression.z, corrupted]),
                torch.cat([regression.c, torch.zeros_like(corrupted)]),
                to_device(torch.cat([denoise_draws.times[:, 0], torch.ones(len(decode))]), device),
                to_device(torch.cat([denoise_draws.guidance, decode_draws.guidance]), device),
                len(denoise),
            )
        denoise_weights = to_device(weights[denoise], device)
        denoise_sum = self.denoise_loss(prediction, regression, denoise_weights, batch[denoise], denoise_draws)

        scored = rows_where(batch.in_loss[decode].flatten())
        decode_weights = to_device(weights[decode].flatten()[scored], device)
        tokens = to_device(batch.tokens[decode].flatten()[scored], device)
        decode_sum = network.token_loss(features.flatten(0, 1)[to_device(scored, device)], tokens, decode_weights)
        losses: Losses = {
            "denoise_loss": (denoise_sum, denoise_weights.sum()),
            "decode_loss": (decode_sum, decode_weights.sum()),
        }
        for name, extra in self.extra_losses.items():
            rows = torch.cat([denoise, decode]) if extra.with_decode_rows else denoise
            require(
                len(hidden[0]) >= len(rows), f"'{name}' cannot see the decode rows, which a separate decoder takes."
            )
            states = [h[: len(rows), -x.shape[1] :] for h in hidden]
            clean, counted = x[to_device(rows, device)], to_device(weights[rows], device)
            outputs = Outputs(network, batch[rows], draws[rows], clean, prediction, states, counted)
            loss_sum = extra.loss(outputs, network.get_submodule(f"objective.{name}_head"))
            require(loss_sum.dim() == 0, f"The extra loss '{name}' must return its sum over the positions.")
            losses[name] = Term(extra.factor * loss_sum, counted.sum())
        return losses

    def without_dropped_sources(self, x: Tensor, batch: Batch, draws: Draws) -> Tensor:
        is_dropped = batch.is_source & draws.drop_source[:, None]
        return x.masked_fill(to_device(is_dropped, x.device)[..., None], 0) if is_dropped.any() else x

    def denoise_loss(
        self, prediction: Tensor, regression: Regression, weights: Tensor, batch: Batch, draws: Draws
    ) -> Tensor:
        """The weighted sum over the positions. All arguments are of the denoise rows alone."""
        errors = (prediction - regression.target).square().mean(-1) * regression.weight[:, None]
        return (errors * weights).sum()

    def regression(self, network: DualModeNetwork, x: Tensor, is_source: Tensor, draws: Draws) -> Regression:
        """target = x + (1 − 1/ω)(x̂₁ − x̂₀) on self-conditioned rows and x on the others, at the weight 1 / gap(t)²."""
        t, guidance = to_device(draws.times[:, 0], x.device), to_device(draws.guidance, x.device)
        z = pin(interpolate(x, draws.noise, t), x, is_source)
        c = x * is_source[..., None]
        target = x.detach()
        rows = to_device(rows_where(draws.use_self_cond), x.device)
        if len(rows):
            with torch.no_grad():
                z_rows, t_rows, scale = z[rows], t[rows], guidance[rows]
                plain = network.denoise(z_rows, c[rows], t_rows, scale)
                self_cond = pin(plain, x[rows], is_source[rows])
                conditioned = network.denoise(z_rows, self_cond, t_rows, scale)
                target = target.index_copy(0, rows, target[rows] + per_row(1 - 1 / scale) * (conditioned - plain))
            c = c.index_copy(0, rows, self_cond)
        return Regression(z, c, target, gap(t) ** -2)


def _stack(rows: list[np.ndarray]) -> Tensor:
    return torch.from_numpy(np.stack(rows)).float()
