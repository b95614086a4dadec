"""The part of the LightningModule that runs a model without training it: validation, testing and sampling."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.distributed.fsdp import FSDPModule

from elf_lightning.core.batch import Batch
from elf_lightning.core.losses import Losses, means, stacked, unstacked
from elf_lightning.core.network import TokenNetwork
from elf_lightning.core.ranks import gather_or_raise
from elf_lightning.data.loading import Sources
from elf_lightning.inference.pipeline import Pipeline
from elf_lightning.inference.requests import as_texts
from elf_lightning.layers.compilation import accelerate, has_bf16
from elf_lightning.runtime.errors import require
from elf_lightning.training.shards import whole
from elf_lightning.training.stored import StoredModel
from elf_lightning.weights.model import empty_network

_POSITIONS_PER_PASS = {"cuda": 32768, "cpu": 2048}
_LIKELIHOOD = "negative log-likelihood"


class EvaluatedModel(StoredModel):
    """A stored model, and how it runs on a device."""

    micro_batch_size: int | None
    compile_blocks: bool | None
    #: Those of the latest validation or test.
    held_out_losses: dict[str, float]
    _predicted = 0

    @property
    def bf16(self) -> bool:
        return self._trainer is not None and self.trainer.precision == "bf16-mixed"

    @property
    def compiles(self) -> bool:
        return has_bf16(self.device) if self.compile_blocks is None else self.compile_blocks

    def micro_batches(self, batch: Batch, device_type: str | None = None) -> list[Batch]:
        positions = _POSITIONS_PER_PASS.get(device_type or self.device.type, _POSITIONS_PER_PASS["cpu"])
        most = self.micro_batch_size or max(1, positions // batch.tokens.shape[1])
        passes = max(1, -(-len(batch) // most))
        if self.family.skips_fill:  # a pass is as long as its longest row
            batch = batch[batch.is_valid.sum(1).argsort(descending=True, stable=True)]
        return batch.split(max(1, -(-len(batch) // passes)))

    def _without_autocast(self) -> torch.autocast:
        """Lightning's autocast covers the whole step. Only the blocks want it, and they set their own."""
        return torch.autocast("cuda" if self.device.type == "cuda" else "cpu", enabled=False)

    def evaluated_network(self) -> TokenNetwork:
        """The network that validation, testing and sampling use: the average, where one is kept.

        It is whole on each rank, so using it needs no communication under FSDP. Every rank must call this.
        """
        require(self.is_built, "This model has been neither trained nor loaded.")
        average = self.average.tensors if self.average else {}
        if average or isinstance(self, FSDPModule):
            return self._whole_copy(average).eval()
        if self._trainer and self.trainer.state.fn != "fit":
            accelerate(self.network, self.bf16, self.compiles)
        return self.network

    def _whole_copy(self, replaced: dict[str, Tensor]) -> TokenNetwork:
        """The network unsharded, with some tensors `replaced`. It shares the memory of weights that are whole."""
        buffers = {name: buffer.clone() for name, buffer in self.network.named_buffers()}
        tensors = {name: replaced.get(name, buffers.get(name, t)) for name, t in self.network.state_dict().items()}
        network = empty_network(self.family, len(self.network.token_ids), self.tokenizer.special)
        network.load_state_dict({name: whole(t).to(self.device) for name, t in tensors.items()}, assign=True)
        accelerate(network, self.bf16, self.compiles)
        return network

    def pipeline(self) -> Pipeline:
        """Generates with the model as it is now. Every rank must call this."""
        network = self.evaluated_network()
        return Pipeline(self.family, network, self.tokenizer, self.layout, self.sampler, self.describe().answer)

    def validation_step(self, batch: Batch) -> None:
        self._measure(batch, "validation")

    def test_step(self, batch: Batch) -> None:
        self._measure(batch, "test")

    def _measure(self, batch: Batch, split: str) -> None:
        """The family's loss on fixed rows with fixed draws, so that it compares over steps."""
        network = self.evaluated_network()

        def losses_on_this_rank() -> list[Losses]:
            parts = (self._held_out_losses(network, part) for part in self.micro_batches(batch))
            return [unstacked(stacked(losses).cpu(), losses) for losses in parts]

        with self._without_autocast():
            parts = [part for rank in gather_or_raise(losses_on_this_rank) for part in rank]
        sums = unstacked(torch.stack([stacked(part) for part in parts]).sum(0), parts[0]) if parts else {}
        likelihood = sums.pop(_LIKELIHOOD, None)
        self.held_out_losses = means(sums) if sums else {}
        if likelihood is not None and likelihood[1] > 0:
            name = "perplexity" if self.family.likelihood == "exact" else "perplexity_bound"
            self.held_out_losses[name] = (likelihood[0].double() / likelihood[1]).exp().item()
        tagged = {f"{split}/{name}": value for name, value in self.held_out_losses.items()}
        for tag, value in tagged.items():
            self.log(tag, value, prog_bar=tag == "validation/loss", batch_size=1, sync_dist=True)
        if self.loggers and (self.trainer.state.fn == "fit" or self.provenance.settings):
            # A mean over the ranks could round to just below the step.
            self.log("step", float(self.describe().step), batch_size=1, sync_dist=True, reduce_fx="max")

    def _held_out_losses(self, network: TokenNetwork, batch: Batch) -> Losses:
        losses = self.family.losses(network, batch, self.seed, None)
        if self.family.likelihood:
            losses |= {_LIKELIHOOD: self.family.negative_log_likelihood(network, batch, self.seed)}
        return losses

    def on_predict_start(self) -> None:
        self._predicted = 0

    def predict_step(self, batch: Sources | Sequence[str]) -> list[str]:
        """Texts for a DataModule's batch, or for a loader's batch of sources or prompts."""
        if not isinstance(batch, Sources):
            texts = as_texts(batch)
            batch = Sources(range(self._predicted, self._predicted + len(texts)), texts)
            self._predicted += len(batch.indices)
        with self._without_autocast():
            return [sample.text for part in self.pipeline().stream(batch.indices, batch.texts) for sample in part]
