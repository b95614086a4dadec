"""What a run records of itself: where it came from, and what it has cost."""

from dataclasses import dataclass, field
from functools import cached_property

from elf_lightning.settings import Settings
from elf_lightning.training.cost import pass_flops
from elf_lightning.training.module import ELF
from elf_lightning.weights.model import Description, Weights

_COSTS = ("tokens", "operations")


@dataclass
class Ledger:
    """Writes the `Description` of a run that is training."""

    model: ELF
    settings: Settings
    student: Settings | None = None
    origin: str | None = None
    earlier_cost: dict[str, float] = field(default_factory=lambda: {f"earlier_{name}": 0 for name in _COSTS})

    def start_from(self, weights: Weights) -> None:
        cost, self.origin = weights.description.cost, weights.fingerprint
        known = [name for name in _COSTS if name in cost and f"earlier_{name}" in cost]
        self.earlier_cost = {f"earlier_{name}": cost[name] + cost[f"earlier_{name}"] for name in known}

    def continue_from(self, weights: Weights, in_a_new_folder: bool) -> None:
        self.origin = weights.fingerprint if in_a_new_folder else weights.description.origin
        self.earlier_cost = {name: value for name, value in weights.description.cost.items() if name not in _COSTS}

    @cached_property
    def flops_per_row(self) -> float:
        """Of an average training row. A pass with its backward costs three without, and a kept embedding nothing."""
        model, objective, rows = self.model, self.model.objective, self.model.data.rows("train")
        denoise, decode, logits = pass_flops(model.network, rows.layout.length)
        in_loss = rows.batch(range(min(len(rows), 256))).in_loss.float().mean().item()
        dropped = objective.drop_source_share if rows.layout.has_source else 0
        embedded_afresh = 1 - (1 - dropped) * model.cache.capacity / len(rows)
        return (
            (3 * objective.denoise_share + objective.extra_passes) * denoise
            + 3 * (1 - objective.denoise_share) * (decode + in_loss * logits)
            + embedded_afresh * model.embedder.flops(rows.layout.length)
        )

    def describe(self) -> Description:
        """Tokens are counted as in the paper: epochs times the corpus."""
        model, rows, step = self.model, self.model.data.rows("train"), self.model.trainer.global_step
        seen, kept = step * model.data.batch_size, model.cache.capacity * model.embedder.flops(rows.layout.length)
        cost = {"tokens": seen * rows.tokens / len(rows), "operations": seen * self.flops_per_row + kept}
        statistics = list(model.embedder.statistics or ())
        return Description(
            self.settings, step, statistics, cost | self.earlier_cost, self.student, self.origin, rows.digest
        )
