"""Having a folder's run go on in its own run of W&B or MLflow."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import MLFlowLogger, WandbLogger

from elf_lightning.runtime.atomic import write_text

#: In a stage's folder: the id of its run, for each logger that has runs.
LOGGER_RUNS = "logger_runs.json"


class Tracking(Callback):
    """Notes the loggers' runs when training starts. An id that the user gave a logger always holds."""

    def __init__(self, folder: Path) -> None:
        self.file = folder / LOGGER_RUNS

    def _ids(self) -> dict[str, str]:
        with suppress(OSError, ValueError, TypeError):  # a damaged note must not stop the run
            return dict(json.loads(self.file.read_text(encoding="utf-8-sig")))
        return {}

    def join(self, trainer: Trainer, continues: bool) -> None:
        """Before the Trainer starts. Unless it `continues` this folder's run, the loggers begin new ones."""
        ids = self._ids() if continues else {}
        for logger in trainer.loggers if trainer.is_global_zero else ():
            if isinstance(logger, WandbLogger):
                _join_wandb(logger, ids.get("wandb"))
            elif isinstance(logger, MLFlowLogger):
                _join_mlflow(logger, ids.get("mlflow"))

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        names = {WandbLogger: "wandb", MLFlowLogger: "mlflow"}
        ids = {name: lg.version for lg in trainer.loggers for kind, name in names.items() if isinstance(lg, kind)}
        if ids and trainer.is_global_zero:
            write_text(self.file, json.dumps((self._ids() if trainer.global_step else {}) | ids) + "\n")


def _join_wandb(logger: WandbLogger, run_id: str | None) -> None:
    import wandb

    if logger._experiment is None:
        wandb.finish()  # an earlier stage's run, which this one would otherwise write into
        logger._wandb_init["id"] = logger._wandb_init["id"] or run_id


def _join_mlflow(logger: Any, run_id: str | None) -> None:
    from mlflow.exceptions import MlflowException

    if run_id := logger._run_id or run_id:
        try:
            logger._mlflow_client.update_run(run_id, status="RUNNING")
        except MlflowException:  # it was deleted, or lies in another store
            return
        logger._run_id = run_id
        # MLflow refuses another value for a parameter, such as a raised max_steps. It keeps the first job's.
        if logger._mlflow_client.get_run(run_id).data.params:
            logger.log_hyperparams = lambda *_, **__: None
