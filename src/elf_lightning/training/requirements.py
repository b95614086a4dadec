"""What of Lightning and of torch's optimizers cannot work with these models. All else does.

The commands ask before any rank starts, and the module asks a plain Trainer before its first step.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from lightning.pytorch import Trainer, callbacks, strategies
from torch import optim

from elf_lightning.runtime.errors import require
from elf_lightning.training.sharding import ShardedStrategy

_ACCUMULATION = "Accumulation follows from data.batch_size and model.micro_batch_size."
_AVERAGING = "Use elf_lightning's EMA, which checkpoints, exports and sampling know of."
_SHARDING = "To shard, use --config hardware/fsdp, or elf_lightning.training.sharding.ShardedStrategy()."


class _Option(NamedTuple):
    """`value` is the one that the commands keep. A plain Trainer may have any that `also` accepts."""

    value: Any
    advice: str
    also: Callable[[Any], bool] = lambda _: False


def _any(_: Any) -> bool:
    return True


def _whole_batches(limit: float) -> bool:
    """The held-out rows are one batch, of which Lightning can take no share."""
    return limit == int(limit)


OPTIONS = {
    "accumulate_grad_batches": _Option(1, _ACCUMULATION),
    "gradient_clip_val": _Option(None, "Use model.max_gradient_norm.", lambda value: value == 0),
    "overfit_batches": _Option(0.0, "Train on a small file, and name it as the validation data too."),
    "limit_train_batches": _Option(None, "Use trainer.max_steps.", _any),
    "limit_val_batches": _Option(None, "Use data.loss_rows and evaluation.num_samples.", _whole_batches),
    "limit_test_batches": _Option(None, "Use data.loss_rows and evaluation.test_samples.", _whole_batches),
    "fast_dev_run": _Option(False, "Use --config smoke.", _any),
    "check_val_every_n_epoch": _Option(None, "Use trainer.val_check_interval, in steps.", _any),
    "enable_checkpointing": _Option(False, "Checkpoints are always written: see the checkpoints settings.", _any),
    "use_distributed_sampler": _Option(False, "The data deals its own rows to the ranks.", _any),
}
_CLASSES: dict[type, str] = {
    callbacks.WeightAveraging: _AVERAGING,
    callbacks.StochasticWeightAveraging: _AVERAGING,
    callbacks.GradientAccumulationScheduler: _ACCUMULATION,
    callbacks.BatchSizeFinder: "The batch size changes what is learned. To fit the memory, set model.micro_batch_size.",
    callbacks.ModelPruning: "It renames weights, and a checkpoint with those names would not load.",
    callbacks.BaseFinetuning: "All weights train, in one group. To fine-tune, load a model and train it.",
    strategies.FSDPStrategy: _SHARDING,
    strategies.ModelParallelStrategy: _SHARDING,
    strategies.DeepSpeedStrategy: _SHARDING,
    strategies.XLAStrategy: "The models do not run on XLA.",
    strategies.SingleDeviceXLAStrategy: "The models do not run on XLA.",
    optim.LBFGS: "It evaluates the loss several times in a step. Choose another optimizer.",
    optim.SparseAdam: "The gradients are dense. Use Adam.",
}


def require_supported_class(kind: type) -> None:
    """A callback, a strategy or an optimizer."""
    for refused, advice in _CLASSES.items():
        is_refused = issubclass(kind, refused) and not issubclass(kind, ShardedStrategy)
        require(not is_refused, f"{kind.__name__} cannot be used. {advice}")


def require_supported(trainer: Trainer) -> None:
    for name, (usual, advice, also) in OPTIONS.items():
        value = getattr(trainer, name, usual)
        require(value == usual or also(value), f"trainer.{name} cannot be {value}. {advice}")
    for part in trainer.strategy, *trainer.callbacks:  # type: ignore[attr-defined]
        require_supported_class(type(part))
    require(
        trainer.precision in ("32-true", "bf16-mixed"),
        f"trainer.precision must be 32-true or bf16-mixed, not {trainer.precision}.",
    )


def require_fit_for_a_command(trainer: Trainer) -> None:
    """A command reads results from its callbacks, and continues a run by its settings."""
    require(
        not is_spawning(trainer), "`elf` starts its own processes. Use --config hardware/ddp, not a spawning strategy."
    )
    require(
        not searches_rate(trainer),
        "LearningRateFinder would train at another rate than the settings state. Use Lightning's Tuner from Python.",
    )


def is_spawning(trainer: Trainer) -> bool:
    """Whether the ranks work on copies of the model, as under `ddp_spawn` and `ddp_notebook`."""
    return isinstance(trainer.strategy.launcher, strategies.launchers._MultiProcessingLauncher)


def searches_rate(trainer: Trainer) -> bool:
    return any(isinstance(callback, callbacks.LearningRateFinder) for callback in trainer.callbacks)  # type: ignore[attr-defined]


def require_a_row_for_each_rank(trainer: Trainer, batch_size: int) -> None:
    require(
        trainer.world_size <= batch_size,
        f"A batch of {batch_size} rows cannot be shared by {trainer.world_size} devices.",
    )
