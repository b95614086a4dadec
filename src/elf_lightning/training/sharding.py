"""FSDP: Lightning's model-parallel strategy with torch's `fully_shard`, and checkpoints like those of one process."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.strategies import DDPStrategy, ModelParallelStrategy
from torch import Tensor, nn
from torch.distributed.fsdp import FSDPModule, fully_shard
from torch.optim import Optimizer

from elf_lightning.training.shards import split_like, whole


class ShardedStrategy(ModelParallelStrategy):
    """Shards weights, gradients and optimizer state over all ranks.

    Weights are gathered once per step and stay until its end. So ranks need not run the same number of passes, which
    they would not: their micro-batches hold different numbers of self-conditioned rows.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(tensor_parallel_size=1, save_distributed_checkpoint=False, **kwargs)

    def setup_environment(self) -> None:
        # Lightning's "auto" is the number of nodes, and the number of devices is not known before now.
        self._data_parallel_size = self.num_nodes * self.num_processes
        super().setup_environment()

    def shard(self, root: LightningModule, blocks: list[Any]) -> None:
        for module in *blocks, root:
            fully_shard(module, mesh=self.device_mesh["data_parallel"], reshard_after_forward=False)
        assert isinstance(root, FSDPModule)
        root.set_reshard_after_backward(False)

    @property
    def restore_checkpoint_after_setup(self) -> bool:
        return False

    @property
    def lightning_restore_optimizer(self) -> bool:
        return True

    def lightning_module_state_dict(self) -> dict[str, Any]:
        return {name: self.collect(tensor) for name, tensor in self._module.state_dict().items()}

    def optimizer_state(self, optimizer: Optimizer) -> dict[str, Any]:
        saved = optimizer.state_dict()
        state = {
            i: {key: self.collect(value) for key, value in moments.items()} for i, moments in saved["state"].items()
        }
        return saved | {"state": state}

    def collect(self, value: Any) -> Any:
        """The whole tensor, in the host memory of the rank that writes the checkpoint."""
        if not isinstance(value, Tensor):
            return value
        value = whole(value)
        return value.cpu() if self.is_global_zero else None

    def load_checkpoint(self, checkpoint_path: Any, weights_only: bool | None = None) -> dict[str, Any]:
        return self.checkpoint_io.load_checkpoint(checkpoint_path, weights_only=weights_only)

    def load_model_state_dict(self, checkpoint: Mapping[str, Any], strict: bool = True) -> None:
        current = self._module.state_dict()
        self._module.load_state_dict({n: split_like(t, current[n]) for n, t in checkpoint["state_dict"].items()})

    def load_optimizer_state_dict(self, checkpoint: Mapping[str, Any]) -> None:
        (optimizer,), (saved,) = self.optimizers, checkpoint["optimizer_states"]
        parameters = optimizer.param_groups[0]["params"]
        state = {
            i: {key: split_like(value, parameters[i]) if value.dim() else value for key, value in moments.items()}
            for i, moments in saved["state"].items()
        }
        optimizer.load_state_dict(saved | {"state": state})

    @property
    def _module(self) -> nn.Module:
        assert self.lightning_module is not None
        return self.lightning_module


def strategy_named(name: Any) -> Any:
    """Our strategies for "ddp" and "fsdp". Lightning's own "fsdp" flattens the matrices that Muon needs."""
    if name == "ddp":
        return DDPStrategy(gradient_as_bucket_view=True)
    return ShardedStrategy() if name == "fsdp" else name


@contextmanager
def accumulating(trainer: Trainer, last: bool) -> Iterator[None]:
    """Around a micro-batch's forward and backward: only the last one reduces the gradients over the ranks."""
    root, strategy = trainer.lightning_module, trainer.strategy
    if isinstance(root, FSDPModule):
        root.set_requires_gradient_sync(last)
    with strategy.block_backward_sync() if isinstance(strategy, DDPStrategy) and not last else nullcontext():
        yield
    if last:
        for module in root.modules():
            if isinstance(module, FSDPModule):
                module.reshard()
