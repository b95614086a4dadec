"""Sampling from the EMA while training, validating and testing."""

from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.utilities import rank_zero_warn
from torchmetrics import Metric

from elf_lightning.callbacks.checkpoints import Checkpoints, keep_if_best
from elf_lightning.callbacks.reporting import progress_line, publish, results_folder
from elf_lightning.callbacks.stopping import signals
from elf_lightning.core.answers import AnswerRule, answer_rule
from elf_lightning.core.ranks import gather_or_raise
from elf_lightning.core.sampling import BaseSampler
from elf_lightning.evaluation import sweep
from elf_lightning.evaluation.evaluator import Evaluator
from elf_lightning.evaluation.examples import Examples, Record
from elf_lightning.evaluation.metrics.exact_match import require_answers
from elf_lightning.evaluation.metrics.fidelity import FidelityJudge
from elf_lightning.evaluation.metrics.judge import Judge
from elf_lightning.evaluation.metrics.real_text import RealTextReference
from elf_lightning.evaluation.metrics.scores import FIDELITY, FIDELITY_JUDGE, GPT2_LARGE, LABELS, Premise
from elf_lightning.evaluation.reports.report import Protocol, Report
from elf_lightning.evaluation.sweep import Sweep
from elf_lightning.inference.templates import Template
from elf_lightning.runtime.configurable import Configurable
from elf_lightning.runtime.errors import ElfError, require, require_at_least
from elf_lightning.settings.mappings import without
from elf_lightning.settings.slots import describe
from elf_lightning.training.module import LanguageModel, language_model
from elf_lightning.weights import checkpoints
from elf_lightning.weights.description import without_own_metrics

_FOR_PAIRS = ("bleu", "bleu_cased", "chrf", "rouge1", "rouge2", "rougeL", "exact_match", *FIDELITY)
_FOR_TEXT = ("mauve", "self_bleu", "copied")


class Generation(Configurable, Callback):
    """Samples and scores the model: periodically, at the end of training, and in `validate` and `test`.

    Args:
        every_n_steps: Steps between evaluations while training. Unset, only the last step is evaluated. Where another
            callback monitors a figure of the samples, each validation is evaluated too.
        num_samples: Samples for each sampler and seed. For pairs, the first rows of the validation data. 0 turns
            sampling off while training.
        sweep: Values for any of the sampler's settings, such as {guidance: [1, 2, 3]}, or a list of such grids.
            Every combination is a point, beside the model's own sampler.
        test_samples: `num_samples` for `elf test`. Unset, it is 1,000 for text and every row for pairs.
        test_sweep: `sweep` for `elf test`.
        seeds: Seeds of the samples. Several give standard errors.
        judge: The causal language model behind Gen. PPL and entropy, as a hub name or a folder. `auto` is GPT-2-large
            for text, and none for pairs. Unset, there is none.
        quality: The figure that ranks points and checkpoints. `auto` is gen_ppl for text, bleu for pairs, and
            exact_match with an `answer`.
        metrics: Your own torchmetrics, by the name of their figure. Each is updated with the texts, and for pairs with
            their references too.
        prompt_tokens: For text: continue the first so many tokens of held-out rows, instead of writing from nothing.
        prompts: For text: prompts whose results `elf fit` shows at its end.
        batch_size: Samples at a time on a device. It changes the memory needed, not the samples.
        paper_system: The system in the paper's results that `elf test` compares this model with.
        answer: For pairs with one right answer: whether exact_match compares the whole `text`, or its final `number`.
            Candidates then vote on that answer. With the quality exact_match, it is `text` unless you set it.
        fidelity: For pairs: also give the shares of outputs that are entailed and contradicted. Naming either as the
            quality turns it on too.
        premise: What an output should follow from: its `reference`, or its `source`.
        fidelity_judge: The entailment model behind those two figures, as a hub name or a folder.
    """

    def __init__(
        self,
        every_n_steps: int | None = 10000,
        num_samples: int = 1000,
        sweep: Sweep | None = None,
        test_samples: int | None = None,
        test_sweep: Sweep | None = None,
        seeds: list[int] = [0],  # noqa: B006 (never changed, and `--help` shows it)
        judge: str | None = "auto",
        quality: str = "auto",
        metrics: dict[str, Metric] | None = None,
        prompt_tokens: int | None = None,
        batch_size: int | None = None,
        paper_system: str | None = None,
        prompts: list[str] | None = None,
        answer: AnswerRule | None = None,
        fidelity: bool = False,
        premise: Premise = "reference",
        fidelity_judge: str = FIDELITY_JUDGE,
    ) -> None:
        require_at_least(1, every_n_steps=every_n_steps, test_samples=test_samples, batch_size=batch_size)
        require(seeds and len(set(seeds)) == len(seeds), "evaluation.seeds must hold one or more different seeds.")
        require_at_least(0, num_samples=num_samples, seed=min(seeds))
        require_at_least(1, prompt_tokens=prompt_tokens)
        known = ["auto", *(name for name in LABELS if name != "any_match"), *(metrics or ())]
        require(quality in known, f"evaluation.quality must be one of {', '.join(known)}, not '{quality}'.")
        self.every_n_steps, self.seeds, self.batch_size = every_n_steps, seeds, batch_size
        self.counts = {"validation": num_samples, "test": test_samples}
        self.sweeps = {"validation": sweep or {}, "test": test_sweep or {}}
        self._judge_name, self._quality_name, self.paper_system = judge, quality, paper_system
        self.metrics, self.prompt_tokens = metrics or {}, prompt_tokens
        self.answer, self.premise = answer_rule(answer, quality), premise
        self.fidelity_name = fidelity_judge if fidelity or quality in FIDELITY else None
        self.prompts = {prompt: Template.parse(prompt) for prompt in prompts or ()}
        self.judge: Judge | None = None
        self.fidelity_judge: FidelityJudge | None = None
        self.report: Report | None = None
        self.shown: list[Record] = []
        self.folder: Path | None = None  # of the latest evaluation
        self._tried_step: int | None = None
        self._real: dict[Protocol, RealTextReference] = {}

    def judge_name(self, has_source: bool) -> str | None:
        return self._judge_name if self._judge_name != "auto" else None if has_source else GPT2_LARGE

    def load_judge(self, has_source: bool, split: str = "validation") -> None:
        if self.judge is None and self.counts[split] != 0 and (name := self.judge_name(has_source)):
            self.judge = Judge(name)
        if self.fidelity_judge is None and self.counts[split] != 0 and has_source and self.fidelity_name:
            self.fidelity_judge = FidelityJudge(self.fidelity_name)

    def check(self, model: LanguageModel) -> None:
        """Fail now on whatever would fail at the first evaluation of a training."""
        self.samplers(model, "validation")
        self._quality(model.layout.has_source)
        if self.counts["validation"] != 0:
            self.evaluator(model, "validation")

    def evaluator(self, model: LanguageModel, split: str) -> Evaluator:
        """What these settings come to for this model. Whatever does not suit it fails here."""
        require(self.counts[split] != 0, "evaluation.num_samples is 0: there is nothing to score.")
        layout, samplers = model.layout, self.samplers(model, split)
        quality = self._quality(layout.has_source)
        examples = Examples.of(model.data, split, self.counts[split], self.prompt_tokens)
        require_answers(examples.real, self.answer, f"The {split} set")
        protocol = Protocol(
            layout.task,
            layout.length,
            layout.source_length,
            self.judge_name(layout.has_source),
            quality,
            examples.count,
            model.data.name_of(split),
            quality in self.metrics and self.metrics[quality].higher_is_better is False,
            self.prompt_tokens,
            self.answer,
            self.fidelity_name,
            self.premise if self.fidelity_name else None,
        )
        self.load_judge(layout.has_source, split)
        return Evaluator(
            model,
            split,
            protocol,
            examples,
            samplers,
            self.seeds,
            self.judge,
            self.metrics,
            self.batch_size,
            _go_on,
            self.fidelity_judge,
        )

    def samplers(self, model: LanguageModel, split: str) -> list[BaseSampler]:
        conditioned = model.layout.has_source or self.prompt_tokens is not None
        samplers = sweep.samplers(model.sampler if conditioned else model.sampler.unconditional(), self.sweeps[split])
        for sampler in samplers:
            sampler.check(conditioned)
            model.family.check_sampler(sampler)
        return samplers

    def _quality(self, has_source: bool) -> str:
        name = self._quality_name
        require(has_source or name not in _FOR_PAIRS, f"evaluation.quality {name} needs pairs.")
        require(not has_source or name not in _FOR_TEXT, f"evaluation.quality {name} needs text.")
        require(has_source or not self.answer, "evaluation.answer needs pairs.")
        require(has_source or not self.fidelity_name, "evaluation.fidelity needs pairs.")
        return name if name != "auto" else "exact_match" if self.answer else "bleu" if has_source else "gen_ppl"

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        settings = without_own_metrics({"evaluation": without(describe(self, Generation), "class_path")})
        language_model(pl_module).provenance.sections |= settings

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.check(language_model(pl_module))
        self._tried_step, self.report = trainer.global_step, None

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        model, every = language_model(pl_module), self.every_n_steps
        if model.is_last_step or (every and trainer.global_step % every == 0):
            self._while_training(trainer, model, is_last=model.is_last_step)
            self._log(model, "samples")

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._while_training(trainer, language_model(pl_module), is_last=True)  # a callback may have stopped the run

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn != "fit":
            signals.listen()

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        signals.listen()

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        model, monitored = language_model(pl_module), (getattr(c, "monitor", None) for c in trainer.callbacks)  # type: ignore[attr-defined]
        if trainer.state.fn != "fit":
            self.evaluate(trainer, model, "validation")
        elif not trainer.sanity_checking and any(str(name).startswith("samples/") for name in monitored):
            self._while_training(trainer, model, is_last=False)
        self._log(model, "samples", sync_dist=True)

    def on_test_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.evaluate(trainer, language_model(pl_module), "test")
        self._log(language_model(pl_module), "test", sync_dist=True)

    def _log(self, model: LanguageModel, section: str, sync_dist: bool = False) -> None:
        """For other callbacks and for the caller. The loggers have had the figures, under the model's own step."""
        if (report := self.report) is None or report.step != model.describe().step:
            return
        point = report.points[0]
        figures = point.figures | {"collapsed": float(point.collapsed)}
        # Samples that are all empty have no Gen. PPL. A callback that monitors it must still find one: the worst.
        figures.setdefault(report.protocol.quality, report.protocol.loss({report.protocol.quality: torch.finfo().max}))
        to_caller = model.trainer.state.fn != "fit" and not model.provenance.settings
        for name, value in figures.items():
            on_bar = name == report.protocol.quality and name in point.figures
            # All ranks have the same value. Their mean could overflow.
            options: dict[str, Any] = {"sync_dist": sync_dist, "reduce_fx": "max"}
            model.log(f"{section}/{name}", float(value), on_bar, None if to_caller else False, **options)

    def _while_training(self, trainer: Trainer, model: LanguageModel, is_last: bool) -> None:
        if self.counts["validation"] == 0 or self._tried_step == trainer.global_step:
            return
        self._tried_step = trainer.global_step
        savers = [saver for saver in trainer.checkpoint_callbacks if isinstance(saver, Checkpoints)]
        for saver in savers:
            saver.save(trainer)
        signals.stop_if_received(trainer)
        try:
            report = self.evaluate(trainer, model, "validation")
        except ElfError as error:
            message = f"The evaluation at step {trainer.global_step} failed: {error}"
            require(not is_last, f"{message}\nTraining is complete{' and saved' if savers else ''}.")
            rank_zero_warn(f"{message}\nTraining goes on.")
            return
        if savers and trainer.is_global_zero:
            keep_if_best(Path(trainer.default_root_dir, checkpoints.FOLDER), report)
        if trainer.progress_bar_callback and trainer.is_global_zero:
            trainer.progress_bar_callback.print(progress_line(report))

    def evaluate(self, trainer: Trainer, model: LanguageModel, split: str) -> Report:
        """A signal gives the evaluation up. While training, its step was saved before it began."""
        try:
            with torch.no_grad(), torch.autocast("cuda" if model.device.type == "cuda" else "cpu", enabled=False):
                report = self._evaluate(trainer, model, split)
        except ElfError:
            signals.stop_if_received(trainer)
            raise
        signals.stop_if_received(trainer)
        return report

    def _evaluate(self, trainer: Trainer, model: LanguageModel, split: str) -> Report:
        evaluator, root = self.evaluator(model, split), Path(trainer.default_root_dir)
        fingerprint, protocol = evaluator.fingerprint(evaluator.pipeline.network), evaluator.protocol
        shown_in = root if trainer.state.fn == "fit" else results_folder(root, model, split, fingerprint)
        folder = _new_folder(trainer, shown_in, split, model.describe().step)
        if protocol not in self._real:
            self._real[protocol] = evaluator.score_real()
        report = evaluator.run(root.resolve().name, fingerprint, self._real[protocol], folder)
        gather_or_raise(lambda: publish(trainer, evaluator, report, folder, self.paper_system))
        self.report, self.shown, self.folder = report, next(iter(evaluator.shown.values())), folder
        return report


def _go_on() -> None:
    require(not signals.received, "The run was asked to stop.")


def _new_folder(trainer: Trainer, root: Path, split: str, step: int) -> Path:
    """Every evaluation keeps its samples: a second one of the same step gets a folder beside the first."""
    name = f"step-{step:08d}" if trainer.state.fn == "fit" else f"{split}-step-{step:08d}"
    folder, number = root / "samples" / name, 1
    while folder.exists():
        number += 1
        folder = folder.with_name(f"{name}-{number}")
    return trainer.strategy.broadcast(folder)
