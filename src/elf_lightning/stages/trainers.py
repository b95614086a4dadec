"""The Trainer for the user's `trainer` settings."""

import os
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint, ProgressBar
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.plugins.environments import ClusterEnvironment, LightningEnvironment
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from elf_lightning.callbacks.dashboard import Dashboard
from elf_lightning.callbacks.progress import StepProgressBar
from elf_lightning.layers.compilation import has_bf16
from elf_lightning.runtime.errors import ElfError, first_line, require, require_at_least
from elf_lightning.settings.classes import parameters
from elf_lightning.settings.mappings import Settings
from elf_lightning.settings.parser import Parsed, Parser
from elf_lightning.training.requirements import OPTIONS, require_supported
from elf_lightning.training.sharding import strategy_named

DEFAULTS = {name: option.value for name, option in OPTIONS.items()} | {
    "val_check_interval": 1000,
    "log_every_n_steps": 50,
    "num_sanity_val_steps": 0,
    "enable_model_summary": False,
    "inference_mode": False,
}


def parse(stated: Settings, parser: Parser) -> Parsed:
    require(isinstance(stated, dict), "trainer must be a mapping of settings.")
    taken, settings = parser.arguments(parameters(Trainer), DEFAULTS | stated, "trainer")
    options = {name: parameter.default for name, parameter in parameters(Trainer).items()} | taken
    for name, (value, advice, _) in OPTIONS.items():
        require(options[name] == value, f"trainer.{name} cannot be changed. {advice}")
    require(type(options["val_check_interval"]) is int, "trainer.val_check_interval is a number of steps.")
    require(options["max_steps"] == -1 or options["max_steps"] > 0, "trainer.max_steps must be at least 1.")
    require_at_least(1, **{name: options[name] for name in ("max_epochs", "val_check_interval", "log_every_n_steps")})
    return Parsed(options, settings)


def tensorboard(folder: Path, first_step: int = 0) -> TensorBoardLogger:
    # On a resume, hide what a killed run logged past its last save.
    purge: dict[str, Any] = {"purge_step": first_step + 1} if first_step else {}
    return Dashboard(folder, name="", version="", default_hp_metric=False, **purge)


def make_trainer(given: dict[str, Any], callbacks: list[Callback], training: bool, first_step: int = 0) -> Trainer:
    options, callbacks = dict(given), callbacks + _listed(given["callbacks"])
    if (
        training
        and given["enable_progress_bar"] is not False
        and not any(isinstance(c, ProgressBar) for c in callbacks)
    ):
        callbacks.append(StepProgressBar())  # Lightning's own counts within an epoch
    options["callbacks"] = callbacks
    options["enable_progress_bar"] = any(isinstance(callback, ProgressBar) for callback in callbacks)
    options["enable_checkpointing"] = any(isinstance(callback, Checkpoint) for callback in callbacks)
    options["enable_autolog_hparams"] = training and given["enable_autolog_hparams"]
    plugins = options["plugins"] = _listed(given["plugins"])
    # Lightning expects SLURM to have started every process. A job of one task has to start its own.
    is_one_task = os.environ.get("SLURM_NTASKS") == "1" and "TORCHELASTIC_RUN_ID" not in os.environ
    if is_one_task and given["num_nodes"] == 1 and not any(isinstance(p, ClusterEnvironment) for p in plugins):
        options["plugins"] = [*plugins, LightningEnvironment()]
    # Evaluation holds the whole network on each rank, so it has nothing to shard.
    options["strategy"] = strategy_named("ddp" if given["strategy"] == "fsdp" and not training else given["strategy"])
    if given["accelerator"] == "auto":
        options["accelerator"] = "cuda" if torch.cuda.is_available() else "cpu"
    on_gpu = options["accelerator"] in ("cuda", "gpu") and torch.cuda.is_available()
    if given["precision"] is None and on_gpu and has_bf16(torch.device("cuda")):
        options["precision"] = "bf16-mixed"
    if given["logger"] in (None, True):
        options["logger"] = tensorboard(Path(given["default_root_dir"] or "."), first_step)
    try:
        trainer = Trainer(**options)
        if cluster := getattr(trainer.strategy, "cluster_environment", None):
            cluster.validate_settings(trainer.num_devices, trainer.num_nodes)
            require(
                not cluster.creates_processes_externally
                or cluster.world_size() == trainer.num_devices * trainer.num_nodes,
                f"the launcher started {cluster.world_size()} processes, but --trainer.devices and --trainer.num_nodes "
                f"ask for {trainer.num_devices * trainer.num_nodes}.",
            )
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise ElfError(f"trainer: {first_line(error)}") from error
    require_supported(trainer)
    return trainer


def _listed(value: Any) -> list[Any]:
    return [] if value is None else value if isinstance(value, list) else [value]
