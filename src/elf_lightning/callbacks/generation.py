"""Sampling from the EMA while training, validating and testing."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.utilities import rank_zero_warn

from elf_lightning.callbacks.ema import EMA
from elf_lightning.callbacks.reporting import publish
from elf_lightning.callbacks.stopping import SignalFlag
from elf_lightning.core.ranks import gather_or_raise
from elf_lightning.data.modules import RowDataModule
from elf_lightning.errors import ElfError, require, require_at_least
from elf_lightning.evaluation import published, sweep
from elf_lightning.evaluation.evaluator import Evaluator, Record
from elf_lightning.evaluation.examples import Examples, data_name
from elf_lightning.evaluation.judge import GPT2_LARGE, Judge
from elf_lightning.evaluation.report import Protocol, Report
from elf_lightning.evaluation.scores import Figures, Quality
from elf_lightning.evaluation.sweep import Sweep
from elf_lightning.flow import Sampler
from elf_lightning.layers.compilation import accelerate
from elf_lightning.pipeline import Pipeline
from elf_lightning.weights.model import Description


class Generation(Callback):
    """Samples and scores the model: periodically, at the end of training, and in `elf validate` and `elf test`.

    Args:
        every_n_steps: Steps between evaluations while training. Unset, only the last step is evaluated.
        num_samples: Samples for each sampler and seed. For pairs, the first rows of the validation data. 0 turns
            sampling off while training.
        sweep: Values for any of the sampler's settings, such as {guidance: [1, 2, 3]}, or a list of such grids.
            Every combination is a point, beside the model's own sampler.
        test_samples: `num_samples` for `elf test`. Unset, it is 1,000 for text and every row for pairs.
        test_sweep: `sweep` for `elf test`.
        seeds: Seeds of the samples. Several give standard errors.
        judge: The causal language model behind Gen. PPL and entropy, as a hub name or a folder. Unset, there is none.
        quality: The figure that ranks the points.
        batch_size: Samples at a time on a device. It changes the memory needed, not the samples.
        paper_system: The system in the paper's results that `elf test` compares this model with.
    """

    sampler: Sampler
    run_name: str
    ema: EMA
    signals: SignalFlag
    describe: Callable[[], Description]

    def __init__(
        self,
        every_n_steps: int | None = 10000,
        num_samples: int = 1000,
        sweep: Sweep | None = None,
        test_samples: int | None = None,
        test_sweep: Sweep | None = None,
        seeds: list[int] = [0],  # noqa: B006 (never changed, and `--help` shows it)
        judge: str | None = GPT2_LARGE,
        quality: Quality = "gen_ppl",
        batch_size: int | None = None,
        paper_system: str | None = None,
    ) -> None:
        require_at_least(1, every_n_steps=every_n_steps, test_samples=test_samples, batch_size=batch_size)
        require(seeds and len(set(seeds)) == len(seeds), "evaluation.seeds must hold one or more different seeds.")
        require_at_least(0, num_samples=num_samples, seeds=min(seeds))
        self.every_n_steps, self.seeds, self.batch_size = every_n_steps, seeds, batch_size
        self.counts = {"validation": num_samples, "test": test_samples}
        self.sweeps = {"validation": sweep or {}, "test": test_sweep or {}}
        self.judge_name, self.quality, self.paper_system = judge, quality, paper_system
        self.judge: Judge | None = None
        self.report: Report | None = None
        self.shown: list[Record] = []
        self._real: dict[str, Figures] = {}

    def load_judge(self, split: str = "validation") -> None:
        if self.judge is None and self.judge_name and self.counts[split] != 0:
            self.judge = Judge(self.judge_name)

    def check(self, data: RowDataModule, split: str) -> None:
        """Fail now on whatever would fail at the first evaluation."""
        samplers = sweep.samplers(self.sampler, self.sweeps[split])
        if not data.layout.has_source:
            require(all(s.source_guidance == 1 for s in samplers), "source_guidance needs a source, and text has none.")
            require(self.quality in ("gen_ppl", "valid"), f"evaluation.quality {self.quality} needs pairs.")
        if self.counts[split] != 0:
            require(self.judge_name or self.quality != "gen_ppl", "Gen. PPL needs a judge. Set --evaluation.judge.")
            Examples.of(data, split, self.counts[split])
            self.load_judge(split)

    def would_repeat(self, report: Report, data: RowDataModule) -> bool:
        """Whether a validation of the same weights would only make this report again."""
        samplers = sweep.samplers(self.sampler, self.sweeps["validation"])
        same_points = [point.sampler for point in report.points] == list(
            map(asdict, samplers)
        ) and report.seeds == self.seeds
        return same_points and report.protocol == self._protocol(data, "validation")

    def is_due(self, trainer: Trainer) -> bool:
        step, every = trainer.global_step, self.every_n_steps
        return self.counts["validation"] != 0 and (step == trainer.max_steps or bool(every and step % every == 0))

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        if not self.is_due(trainer):
            return
        self.ema.install(module)
        try:
            self.evaluate(trainer, module, "validation")
        except ElfError as error:
            message = f"The evaluation at step {trainer.global_step} failed: {error}"
            require(trainer.global_step < trainer.max_steps, f"{message}\nTraining is complete and saved.")
            rank_zero_warn(f"{message}\nTraining goes on.")

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        if trainer.state.fn != "fit":
            self.evaluate(trainer, module, "validation")

    def on_test_end(self, trainer: Trainer, module: Any) -> None:
        self.evaluate(trainer, module, "test")

    def evaluate(self, trainer: Trainer, module: Any, split: str) -> None:
        """A signal gives the evaluation up. While training, its step was saved before it began."""
        try:
            self._evaluate(trainer, module, split)
        except ElfError:
            self.signals.stop_if_received(trainer)
            raise
        self.signals.stop_if_received(trainer)

    @torch.no_grad()
    def _evaluate(self, trainer: Trainer, module: Any, split: str) -> None:
        data, description, protocol = module.data, self.describe(), self._protocol(module.data, split)
        network, folder = module.evaluated, _new_folder(trainer, split, description.step)
        accelerate(network, module.bf16, module.compiles)
        evaluator = Evaluator(
            Pipeline(network, module.embedder, data.tokenizer, data.layout, self.sampler),
            Examples.of(data, split, self.counts[split]),
            self.judge,
            self.quality,
            self.batch_size,
            check=lambda: require(not self.signals.received, "The run was asked to stop."),
        )
        if split not in self._real:
            self._real[split] = evaluator.real()
        real = self._real[split]
        yardstick = real or ({"entropy": published.OWT_ENTROPY} if published.paper_task(protocol) else {})
        result = evaluator.sweep(sweep.samplers(self.sampler, self.sweeps[split]), self.seeds, yardstick, folder)
        report = Report(self.run_name, description.step, protocol, result.points, real, self.seeds, description.cost)
        metrics = None
        if trainer.state.fn != "fit":
            metrics = result.signatures | module.held_out_losses
            metrics["paper"] = published.paper_figures(protocol, self.paper_system, asdict(self.sampler)) or None
            metrics |= {"scored_on": data.origin(split)[0], "settings": description.settings}
        gather_or_raise(lambda: publish(trainer, report, split, folder, result.shown, metrics))
        self.report, self.shown = report, next(iter(result.shown.values()))

    def _protocol(self, data: RowDataModule, split: str) -> Protocol:
        layout, count, name = data.layout, Examples.of(data, split, self.counts[split]).count, data_name(data, split)
        return Protocol(layout.task, layout.length, layout.source_length, self.judge_name, self.quality, count, name)


def _new_folder(trainer: Trainer, split: str, step: int) -> Path:
    """Every evaluation keeps its samples: a second one of the same step gets a folder beside the first."""
    name = f"step-{step:08d}" if trainer.state.fn == "fit" else f"{split}-step-{step:08d}"
    folder, number = Path(trainer.default_root_dir, "samples", name), 1
    while folder.exists():
        number += 1
        folder = folder.with_name(f"{name}-{number}")
    return trainer.strategy.broadcast(folder)
