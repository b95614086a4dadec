"""The one LightningModule, for every objective."""

from collections.abc import Callable
from typing import Any, Literal

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.utilities import rank_zero_warn
from torch import Tensor

from elf_lightning.core.batch import Batch
from elf_lightning.data.modules import RowDataModule
from elf_lightning.errors import require, require_at_least, require_positive
from elf_lightning.flow.objective import Losses, Objective
from elf_lightning.layers.compilation import accelerate, blocks_of, use_bf16
from elf_lightning.networks import Architecture, Embedder, Network, T5Encoder
from elf_lightning.training.embedding_cache import EmbeddingCache
from elf_lightning.training.optimizers import GuardedOptimizer, Muon, NamedParameters, normalise_gradients
from elf_lightning.training.schedule import Schedule
from elf_lightning.training.sharding import ShardedStrategy, accumulating
from elf_lightning.training.start import starting_network
from elf_lightning.weights.model import Weights

_POSITIONS_PER_PASS = {"cuda": 32768, "cpu": 2048}
_MOST_SKIPPED_STEPS = 10


class ELF(LightningModule):
    """The model and how it is trained.

    Args:
        network: The network's shape and parts.
        embedder: What turns tokens into embeddings.
        objective: The loss.
        optimizer: The optimizer.
        schedule: The learning rate over time.
        max_gradient_norm: The gradient's global norm is clipped to this.
        vocabulary: The tokens that the model can write: all of the tokenizer's, or only those in the training data,
            which makes a small model much faster.
        embedding_cache_gb: Host memory per process for embeddings that are computed once and kept. For small corpora.
        micro_batch_size: Rows per pass on a device. It changes the memory needed, not the result. Unset, a pass has
            32,768 positions on a GPU and 2,048 on a CPU.
        compile: Compile each block. Unset, it is on where there is a GPU.
        activation_checkpointing: Recompute each block in the backward pass, to save memory.
        seed: Seed of the initial weights, the order of the rows and all draws.
    """

    def __init__(
        self,
        network: Architecture = Architecture(),  # noqa: B008 (frozen)
        embedder: Embedder | None = None,
        objective: Objective | None = None,
        optimizer: Callable[[NamedParameters], GuardedOptimizer] = Muon,
        schedule: Schedule = Schedule(),  # noqa: B008 (frozen)
        max_gradient_norm: float = 1.0,
        vocabulary: Literal["tokenizer", "corpus"] = "tokenizer",
        embedding_cache_gb: float = 0.0,
        micro_batch_size: int | None = None,
        compile: bool | None = None,
        activation_checkpointing: bool = False,
        seed: int = 0,
    ) -> None:
        super().__init__()
        require_positive(max_gradient_norm=max_gradient_norm, micro_batch_size=micro_batch_size)
        require_at_least(0, embedding_cache_gb=embedding_cache_gb, seed=seed)
        optimizer([("probe", torch.zeros(1))])  # a bad setting should stop the run before its data is prepared
        # A Lightning batch is a rank's part of a global batch, so steps mean the same on any hardware.
        self.automatic_optimization = False
        self.architecture, self.vocabulary, self.seed = network, vocabulary, seed
        self.embedder, self.objective = embedder or T5Encoder(), objective or Objective()
        self.make_optimizer, self.schedule, self.max_gradient_norm = optimizer, schedule, max_gradient_norm
        self.embedding_cache_gb, self.micro_batch_size = embedding_cache_gb, micro_batch_size
        self.compile_blocks, self.activation_checkpointing = compile, activation_checkpointing
        self._averaged: list[Network] = []  # in a list, to stay out of the module's own weights
        self._skipped_in_a_row = 0

    def build(self, data: RowDataModule, training: bool, start: Weights | None = None) -> None:
        """Make the network for this data, with new weights or those of `start`. A cache that was handed in is kept."""
        self.data = data
        self.network = starting_network(self, data, training, start)
        if training and not hasattr(self, "cache"):
            width = self.network.embedding_width
            self.cache = EmbeddingCache(self.embedder, data.rows("train"), width, self.embedding_cache_gb)

    def setup(self, stage: str) -> None:
        trainer: Any = self.trainer
        if not hasattr(self, "network"):
            self.build(trainer.datamodule, stage == "fit")
        if stage == "fit":
            self.limit_steps(trainer)

    def limit_steps(self, trainer: Trainer) -> int:
        """The stream of batches has no end, so a limit in epochs becomes one in steps."""
        by_epochs = (trainer.max_epochs or -1) * self.data.steps_per_epoch
        limits = [limit for limit in (trainer.max_steps, by_epochs) if limit >= 0]
        require(limits, "The run has no length. Set --trainer.max_steps or --trainer.max_epochs.")
        trainer.fit_loop.epoch_loop.max_steps = min(limits)
        return min(limits)

    def configure_model(self) -> None:
        if isinstance(self.trainer.strategy, ShardedStrategy) and self.trainer.state.fn == "fit":
            self.trainer.strategy.shard(self, blocks_of(self.network))

    def configure_optimizers(self) -> GuardedOptimizer:
        return self.make_optimizer(list(self.network.named_parameters()))

    @property
    def bf16(self) -> bool:
        return self.trainer.precision == "bf16-mixed"

    @property
    def compiles(self) -> bool:
        return self.device.type == "cuda" if self.compile_blocks is None else self.compile_blocks

    def on_train_start(self) -> None:
        accelerate(self.network, self.bf16, self.compiles, self.activation_checkpointing)
        self.on_validation_start()
        for optimizer in self.trainer.optimizers:  # the settings of this command beat those in a checkpoint
            optimizer.param_groups[0].update(optimizer.defaults)

    def on_validation_start(self) -> None:
        for network in self.objective.frozen_networks:
            accelerate(network.to(self.device), self.bf16, self.compiles)

    @property
    def evaluated(self) -> Network:
        """The network that validation, testing and sampling use: the EMA, where a callback has set one."""
        network = self._averaged[0] if self._averaged else self.network
        use_bf16(network, self.bf16)
        return network

    def evaluate_with(self, network: Network | None) -> None:
        self._averaged = [] if network is None else [network]

    def micro_batches(self, batch: Batch) -> list[Batch]:
        positions = _POSITIONS_PER_PASS.get(self.device.type, _POSITIONS_PER_PASS["cpu"])
        most = self.micro_batch_size or max(1, positions // batch.tokens.shape[1])
        passes = max(1, -(-len(batch) // most))
        return batch.split(max(1, -(-len(batch) // passes)))

    def forward(self, batch: Batch) -> Losses:
        """The losses of training rows. FSDP gathers the weights on the way in, so all use of them is inside."""
        return self._losses(self.network, self.cache, batch)

    def _losses(self, network: Network, embed: Callable[[Network, Batch, Tensor], Tensor], batch: Batch) -> Losses:
        draws = self.objective.draw(batch, self.seed, network.embedding_width, self.device)
        x = embed(network, self.objective.encoder_input(batch, self.seed), draws.drop_source)
        return self.objective(network, x, batch, draws)

    def _without_autocast(self) -> torch.autocast:
        """Lightning's autocast covers the whole step. Only the blocks want it, and they set their own."""
        return torch.autocast(self.device.type, enabled=False)

    def training_step(self, batch: Batch) -> None:
        optimizer: Any = self.optimizers()
        factor = self.schedule.factor(self.global_step, self.trainer.max_steps, self.data.steps_per_epoch)
        lr = optimizer.param_groups[0]["lr"] = optimizer.defaults["lr"] * factor
        parts = self.micro_batches(batch)
        with self._without_autocast():
            sums = torch.zeros(4, device=self.device)
            for part in parts:
                with accumulating(self.trainer, last=part is parts[-1]):
                    losses = self(part)
                    self.manual_backward(losses.denoise_sum + losses.decode_sum)
                sums += torch.stack(losses).detach()
            total = Losses(*self.trainer.strategy.reduce(sums, reduce_op="sum"))
            # The ranks have averaged gradients of sums. Dividing once, here, makes the split irrelevant.
            scale = self.trainer.world_size / (total.denoise_weight + total.decode_weight)
            norm = normalise_gradients(self.network.parameters(), scale, total.loss, self.max_gradient_norm)
            optimizer.optimizer.healthy = norm.isfinite()
            optimizer.step()
            optimizer.zero_grad()
        self.last_step = (total, norm, lr)

    def step_figures(self) -> dict[str, float]:
        """Of the latest step. Reading them waits for the device."""
        losses, norm, lr = self.last_step
        return losses.means() | {"gradient_norm": norm.item(), "lr": lr}

    @property
    def step_was_skipped(self) -> bool:
        return not self.last_step[1].isfinite()

    def on_train_batch_end(self, *_: Any) -> None:
        if not self.step_was_skipped:
            self._skipped_in_a_row = 0
            return
        self._skipped_in_a_row += 1
        rank_zero_warn(f"Step {self.global_step} was skipped: its loss or gradient is not finite.")
        require(
            self._skipped_in_a_row < min(_MOST_SKIPPED_STEPS, self.trainer.max_steps),
            f"Stopped: the loss or gradient was not finite in {self._skipped_in_a_row} steps in a row, up to step "
            f"{self.global_step}. None of them reached the weights. Resume from an earlier checkpoint at a lower rate.",
        )

    def validation_step(self, batch: Batch) -> None:
        """The training loss on fixed rows with fixed draws, so that it compares over steps."""
        network, sums = self.evaluated, torch.zeros(4, device=self.device)
        with self._without_autocast():
            for part in self.micro_batches(batch):
                sums += torch.stack(self._losses(network, self.embedder, part))
        total = Losses(*self.trainer.strategy.reduce(sums, reduce_op="sum"))
        self.held_out_losses = total.means() if total.denoise_weight + total.decode_weight > 0 else {}

    test_step = validation_step
