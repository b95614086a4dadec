"""The one LightningModule, for every family. It adds training to `stored.py` and `evaluated.py`."""

import math
from collections.abc import Callable
from functools import partial
from statistics import fmean
from typing import Any, ClassVar, Literal

import torch
from lightning.pytorch import Callback, LightningModule
from torch import Tensor
from torch.optim import Optimizer

from elf_lightning.core.batch import Batch, to_device
from elf_lightning.core.family import Family
from elf_lightning.core.losses import Losses, has_terms, mean_loss, stacked, total, unstacked, weights_of
from elf_lightning.core.network import TokenNetwork
from elf_lightning.core.sampling import BaseSampler
from elf_lightning.data.loading import RowDataModule
from elf_lightning.layers.compilation import accelerate, blocks_of
from elf_lightning.runtime.errors import ElfError, require, require_positive
from elf_lightning.runtime.threads import spin_briefly
from elf_lightning.settings.mappings import escaped, merge
from elf_lightning.settings.parser import build
from elf_lightning.settings.slots import class_and_arguments
from elf_lightning.training.evaluated import EvaluatedModel
from elf_lightning.training.health import Step, StepWatch
from elf_lightning.training.operations import STEPS_PER_COUNT, count_flops, rows_to_count
from elf_lightning.training.optimizers import TOKEN_TABLES, Muon, NamedParameters, normalise_gradients, skip_unless
from elf_lightning.training.requirements import require_a_row_for_each_rank, require_supported, require_supported_class
from elf_lightning.training.schedule import Schedule
from elf_lightning.training.sharding import ShardedStrategy, accumulating

_STEPS_TO_PLAN_BY = 3


class LanguageModel(EvaluatedModel):
    """A model of any family, and how it is trained.

    Args:
        optimizer: The optimizer: one of ours, or any of `torch.optim`.
        schedule: The learning rate over time.
        max_gradient_norm: The gradient's global norm is clipped to this.
        vocabulary: The tokens that the model can write: all of the tokenizer's, or only those in the training data,
            which makes a small model much faster.
        micro_batch_size: Rows per pass on a device. It changes the memory needed, not the result. Unset, a pass has
            32,768 positions on a GPU and 2,048 on a CPU.
        compile: Compile the blocks. Unset, it is on for a GPU from Ampere on.
        activation_checkpointing: Recompute each block in the backward pass, to save memory.
        sampler: The model's default sampler. Unset, it is the family's for the task.
        seed: Seed of the initial weights, the order of the rows and all draws.
    """

    #: The settings that do not change what a run learns, so that any resume may change them.
    free: ClassVar[tuple[str, ...]] = ("micro_batch_size", "compile", "activation_checkpointing")

    def __init__(
        self,
        family: Family,
        /,
        optimizer: Callable[[NamedParameters], Optimizer] = Muon,
        schedule: Schedule = Schedule(),  # noqa: B008 (frozen)
        max_gradient_norm: float = 1.0,
        vocabulary: Literal["tokenizer", "corpus"] = "tokenizer",
        micro_batch_size: int | None = None,
        compile: bool | None = None,
        activation_checkpointing: bool = False,
        sampler: BaseSampler | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__(family, vocabulary, sampler, seed)
        require_positive(max_gradient_norm=max_gradient_norm, micro_batch_size=micro_batch_size)
        require(
            isinstance(class_and_arguments(optimizer)[0], type),
            "A checkpoint cannot describe a function as the optimizer. Give a class, or a functools.partial of one.",
        )
        require_supported_class(class_and_arguments(optimizer)[0])
        _peak_rate(optimizer)  # a bad setting should stop the run before its data is prepared
        # A Lightning batch is a rank's part of a global batch, so steps mean the same on any hardware.
        self.automatic_optimization = False
        self.make_optimizer, self.schedule, self.max_gradient_norm = optimizer, schedule, max_gradient_norm
        self.micro_batch_size, self.compile_blocks = micro_batch_size, compile
        self.activation_checkpointing = activation_checkpointing
        self.steps = StepWatch()
        self.flops_per_row = 0.0  # as last counted
        self.held_out_losses = {}
        self._unwritten: dict[str, float] = {}
        self.is_updating = False  # while true, the weights, the moments and the average may not belong together
        self._first_step = 0
        self._affordable: tuple[RowDataModule | None, int] = None, 0

    def configure_callbacks(self) -> list[Callback]:
        require_supported(self.trainer)  # the first hook, before any callback has touched the model
        return []

    def setup(self, stage: str) -> None:
        spin_briefly()
        data = self.trainer.datamodule  # type: ignore[attr-defined]
        if stage == "predict" and data is None:
            return
        require(isinstance(data, RowDataModule), "Give the Trainer one of elf_lightning's DataModules.")
        if stage == "fit":
            require_a_row_for_each_rank(self.trainer, data.batch_size)
            if self._steps_done and not self.global_step:  # a second Trainer fine-tunes what the first has trained
                self.provenance.start_from(self._as_weights())
                self._steps_done = 0
        self.bind_data(data, training=stage == "fit")
        if stage == "fit":
            self.save_hyperparameters(escaped(self.describe().settings))  # loggers write them with OmegaConf
            if (steps := self.affordable_steps()) and not 0 < self.trainer.max_steps < steps:
                self.trainer.fit_loop.epoch_loop.max_steps = steps

    def configure_model(self) -> None:
        if isinstance(self.trainer.strategy, ShardedStrategy) and self.trainer.state.fn == "fit":
            self.trainer.strategy.shard(self, blocks_of(self.network))

    def configure_optimizers(self) -> Optimizer:
        return build(self.make_optimizer, {}, "model.optimizer", list(self.network.named_parameters()))

    @property
    def lr(self) -> float:
        """The peak learning rate. Lightning's rate finder sets it."""
        return _peak_rate(self.make_optimizer)

    @lr.setter
    def lr(self, lr: float) -> None:
        kind, arguments = class_and_arguments(self.make_optimizer)
        rates = {"lr": lr} | ({"adam_lr": arguments["adam_lr"] * lr / self.lr} if arguments.get("adam_lr") else {})
        self.make_optimizer = partial(kind, **arguments | rates)
        if self.provenance.settings:
            self.provenance.settings = merge(self.provenance.settings, {"model": {"optimizer": rates}})
        for optimizer in self.trainer.optimizers if self._trainer else ():
            optimizer.defaults["lr"] = lr

    def given_arguments(self) -> dict[str, Any]:
        return super().given_arguments() | {"optimizer": self.make_optimizer}

    @property
    def flops_per_batch(self) -> float | None:
        """Of a training step on one device, for Lightning's ThroughputMonitor."""
        return self.flops_per_row * self.data.batch_size / self.trainer.world_size if self.trainer.training else None

    def on_fit_start(self) -> None:
        require(not self.trainer.lr_scheduler_configs, "The model sets its own rate: give it a schedule instead.")
        # A Trainer that has taken steps before goes on with its run, and so with its average.
        if self.average and (self._stored_average or not (self.global_step and self.average.tensors)):
            self.average.start(self.network, self._stored_average)
        self._stored_average = {}

    def on_train_start(self) -> None:
        self._steps_done = self._first_step = self.global_step
        if not self._steps_done:
            self._operations = self.family.flops_to_prepare()
        self.family.stand_at(self._steps_done, self.total_steps)
        self.total_steps = self.trainer.estimated_stepping_batches
        require(self.total_steps < math.inf or not self.schedule.decay_share, "A decay needs max_steps or max_epochs.")
        self.family.start_training(self.total_steps)
        accelerate(self.network, self.bf16, self.compiles, self.activation_checkpointing)
        if self.distillation:
            accelerate(self.distillation.teacher.to(self.device), self.bf16, self.compiles)
            if not self._steps_done:
                with self._without_autocast():
                    self.distillation.start(self.network, self.tokenizer, self.sampler)
        (optimizer,) = self.trainer.optimizers
        optimizer.param_groups[0][TOKEN_TABLES] = list(self.network.token_tables)
        if not self._is_rate_trial:
            optimizer.param_groups[0].update(optimizer.defaults)  # the settings of this job beat a checkpoint's
            self._set_next_rate()

    @property
    def _is_rate_trial(self) -> bool:
        """Whether Lightning's rate finder is taking steps, which it will undo. It brings its own scheduler."""
        return bool(self.trainer.lr_scheduler_configs)

    def _set_next_rate(self) -> None:
        """Ahead of the step, so that a callback that reads the optimizer sees the rate that will be used."""
        (optimizer,) = self.trainer.optimizers
        factor = self.schedule.factor(self._steps_done, self.total_steps, self.steps_per_epoch)
        optimizer.param_groups[0]["lr"] = optimizer.defaults["lr"] * factor

    def forward(self, batch: Batch) -> Losses:
        """The losses of training rows. FSDP gathers the weights on the way in, so all use of them is inside."""
        return self._losses(self.network, self._steps_done, batch)

    def _losses(self, network: TokenNetwork, step: int, batch: Batch) -> Losses:
        return (self.distillation or self.family).losses(network, batch, self.seed, step)

    def training_step(self, batch: Batch) -> Tensor:
        optimizer: Any = self.optimizers()
        step, lr = self._steps_done, optimizer.param_groups[0]["lr"]
        with self._without_autocast():
            losses = self._accumulate_gradients(self.micro_batches(batch))
            # The ranks have averaged gradients of sums. Dividing once, here, makes the split irrelevant.
            loss, scale = mean_loss(losses), self.trainer.world_size / total(losses)[1]
            norm = normalise_gradients(self.network.parameters(), scale, loss, self.max_gradient_norm)
            self._update(optimizer, is_finite=norm.isfinite())
            if self._is_rate_trial:
                self.trainer.lr_scheduler_configs[0].scheduler.step()  # type: ignore[call-arg]
                return loss
            self._set_next_rate()
            if step == self._first_step or step % STEPS_PER_COUNT == 0:
                self.flops_per_row = self.count_flops_per_row(step - step % STEPS_PER_COUNT)
            self._operations += self.flops_per_row * self.data.batch_size
        self.steps.add(Step(self._steps_done, losses, norm, lr))
        if self.device.type == "cpu" or self.is_logging_step:  # on a GPU the host runs ahead in between
            self.log_step("train", self.steps.latest() | {"epoch": self._steps_done / self.steps_per_epoch})
        self.log("step", torch.tensor(float(self._steps_done)))  # Lightning would log one step early
        return loss

    def _accumulate_gradients(self, parts: list[Batch]) -> Losses:
        """Returns the losses of the global batch."""
        sums, weights = torch.zeros((), device=self.device), None
        for part in parts:
            with accumulating(self.trainer, last=part is parts[-1]):
                losses = self(part)
                if part is parts[0] and has_terms(losses):
                    weights = self._global_weights(losses, parts[1:])
                self.manual_backward(total(losses, weights)[0])
            sums = sums + stacked(losses)
        return unstacked(self.trainer.strategy.reduce(sums, reduce_op="sum"), losses)

    @torch.no_grad()
    def _global_weights(self, first: Losses, later_parts: list[Batch]) -> dict[str, Tensor]:
        """All terms go into one gradient, so their denominators must be known before the first backward pass."""
        sums = stacked(first)[:, 1]
        for part in later_parts:
            weights = {} if self.distillation else self.family.loss_weights(part, self.seed)
            weights = weights if weights.keys() == first.keys() else weights_of(self(part))
            sums = sums + to_device(torch.stack([weights[name] for name in first]), self.device)
        return dict(zip(first, self.trainer.strategy.reduce(sums.contiguous(), reduce_op="sum"), strict=True))

    def _update(self, optimizer: Any, is_finite: Tensor) -> None:
        self.is_updating = True
        skip_unless(is_finite, optimizer.optimizer)
        optimizer.step()
        optimizer.zero_grad()
        self._steps_done += 1
        if self.average and not self._is_rate_trial:
            carried = self.distillation.carried_steps if self.distillation else 0
            self.average.update(self.network, carried + self._steps_done)
        self.is_updating = False

    def count_flops_per_row(self, step: int = 0) -> float:
        """The operations of training on a row at that step. It needs no Trainer. Every rank must call this."""
        whole_steps = self.distillation.method.steps_per_cycle if self.distillation else 0
        batch = rows_to_count(self.data.rows("train"), self.data.batch_size, self.seed, step, whole_steps)
        network = self._whole_copy({})
        with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []):
            return count_flops(partial(self._losses, network, step), batch, self.family.flops_to_prepare() > 0)

    def affordable_steps(self) -> int | None:
        """The steps that `schedule.max_operations` pays for, by the count of the first few."""
        if not (budget := self.schedule.max_operations):
            return None
        if self._affordable[0] is not self.data:
            per_step = self.data.batch_size * fmean(map(self.count_flops_per_row, range(_STEPS_TO_PLAN_BY)))
            self._affordable = self.data, max(1, int((budget - self.family.flops_to_prepare()) / per_step))
        return self._affordable[1]

    @property
    def is_last_step(self) -> bool:
        return self._steps_done >= self.total_steps

    @property
    def is_logging_step(self) -> bool:
        every = self.trainer.log_every_n_steps  # type: ignore[attr-defined]
        return bool(every and self._steps_done % every == 0) or self.is_last_step or self.trainer.should_stop

    def log_step(self, section: str, figures: dict[str, float]) -> None:
        """Log figures of the latest training step."""
        for name, value in figures.items():
            self._unwritten[tag := f"{section}/{name}"] = value
            self.log(tag, torch.tensor(float(value)), prog_bar=tag == "train/loss")

    def write_step(self) -> None:
        """Hand the step's figures to the loggers where Lightning would not: at the last step, or on the way out."""
        for logger in self.loggers if self._unwritten and self.is_logging_step else ():
            logger.log_metrics(self._unwritten, self._steps_done)
        self._unwritten = {}

    def on_train_batch_end(self, *_: Any) -> None:
        if self.is_last_step and self._steps_done % (self.trainer.log_every_n_steps or math.inf):  # type: ignore[attr-defined]
            self.write_step()
        self._unwritten = {}
        self.steps.require_progress(self._steps_done, self.total_steps)


def _peak_rate(make_optimizer: Callable[[NamedParameters], Optimizer]) -> float:
    return build(make_optimizer, {}, "model.optimizer", [("probe", torch.zeros(1, 1))]).defaults["lr"]


def language_model(module: LightningModule) -> LanguageModel:
    """The module that a Trainer hands to one of our callbacks."""
    if not isinstance(module, LanguageModel):
        raise ElfError(f"elf_lightning's callbacks need one of its models, not a {type(module).__name__}.")
    return module
