"""Timing a few real steps, a validation and some samples, for a plan."""

import time
from collections.abc import Callable
from dataclasses import replace
from statistics import fmean
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from elf_lightning.callbacks.generation import Generation
from elf_lightning.evaluation.evaluator import Evaluator
from elf_lightning.training.module import LanguageModel, language_model

MOST_STEPS = 12
_ENOUGH_SECONDS = 3.0
_FEW_STEPS = 4
_JUDGED_POSITIONS = 1024


class Rehearsal(Callback):
    """Stops a training after a few steps. No time here includes the filling of a family's cache.

    Attributes:
        cycle: Where a distillation's steps differ in cost, how many stand for all. It then takes two such cycles.
        passes: For each step, the seconds of its forward and backward passes.
        updates: For each step, the seconds of the rest. The first step's include the count of its operations.
        validation: The seconds of one validation.
        sample: The seconds of one sample, summed over the sweep's samplers and the seeds.
        judging: The judges' seconds for one text.
    """

    def __init__(self, model: LanguageModel, generation: Generation) -> None:
        self.model, self.generation = model, generation
        self.cycle = model.distillation.method.steps_per_cycle if model.distillation else 0
        self.passes: list[float] = []
        self.updates: list[float] = []
        self.validation = self.sample = self.judging = 0.0
        self._started_at = self._passed_at = self._warm_at = 0.0

    def now(self) -> float:
        if self.model.device.type == "cuda":
            torch.cuda.synchronize(self.model.device)
        return time.perf_counter() - self.model.family.cache_filling().seconds

    @property
    def step(self) -> tuple[float, float]:
        """The seconds of a usual step's passes, and of its update."""
        first = self.cycle or 1
        return fmean(self.passes[first:] or self.passes), fmean(self.updates[first:] or self.updates)

    @property
    def warm_up(self) -> float:
        """What the first step takes beyond a usual one."""
        return max(0.0, self.passes[0] + self.updates[0] - sum(self.step))

    def on_train_start(self, *_: Any) -> None:
        self._started_at = self.now()

    def on_after_backward(self, *_: Any) -> None:
        self._passed_at = self.now()

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        self.passes.append(self._passed_at - self._started_at)
        self._started_at = self.now()
        self.updates.append(self._started_at - self._passed_at)
        self._warm_at = self._warm_at or time.perf_counter()
        has_enough = time.perf_counter() - self._warm_at > _ENOUGH_SECONDS and not self.cycle
        trainer.should_stop = has_enough or self.model.is_last_step  # Lightning then validates once more

    def on_validation_end(self, *_: Any) -> None:
        self.validation = self.now() - self._started_at

    @torch.no_grad()
    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.generation.counts["validation"] == 0:
            return
        evaluator = self.generation.evaluator(language_model(pl_module), "validation")
        self.sample = len(evaluator.seeds) * self._seconds_of_sweep(evaluator)
        count, device = max(1, _JUDGED_POSITIONS // self.model.layout.length), self.model.device
        if (judge := evaluator.judge) and (texts := evaluator.examples.real[:count]):
            self.judging += self._seconds_each(lambda: judge.score(texts, device))
        if (entailment := evaluator.fidelity_judge) and (pairs := (evaluator.examples.pairs or [])[:count]):
            premises = [[pair[evaluator.protocol.premise != "source"]] for pair in pairs]
            self.judging += self._seconds_each(lambda: entailment.score(premises, [text for _, text in pairs], device))

    def _seconds_of_sweep(self, evaluator: Evaluator) -> float:
        """One batch of the model's own sampler stands for all. Its time is a line in its steps, where it has any."""
        default: Any = replace(evaluator.samplers[0], candidates=1)

        def seconds(**changes: int) -> float:
            return self._seconds_each(lambda: next(evaluator.batches(replace(default, **changes), 0)))

        if not isinstance(getattr(default, "steps", None), int):
            return seconds() * sum(sampler.candidates for sampler in evaluator.samplers)
        one_step = min(seconds(steps=1), seconds(steps=1))  # the first call warms up
        per_step = max(0.0, seconds(steps=_FEW_STEPS) - one_step) / (_FEW_STEPS - 1)
        return sum(s.candidates * (one_step + per_step * (vars(s)["steps"] - 1)) for s in evaluator.samplers)

    def _seconds_each(self, work: Callable[[], list[Any]]) -> float:
        started_at = self.now()
        count = len(work())
        return (self.now() - started_at) / count
