"""The cost of one stage: from a rehearsal on this device, or from a count where the model does not fit it."""

import math
import time
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal, NamedTuple

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment

from elf_lightning.callbacks.rehearsal import MOST_STEPS, Rehearsal
from elf_lightning.core.network import TokenNetwork
from elf_lightning.data.loading import Size
from elf_lightning.data.reading.stand_in import StandIn
from elf_lightning.runtime.errors import require, require_at_least
from elf_lightning.runtime.hub import is_downloaded
from elf_lightning.stages.stage import Stage
from elf_lightning.stages.trainers import make_trainer
from elf_lightning.training import cost
from elf_lightning.training.operations import STEPS_PER_COUNT, counted_rows
from elf_lightning.training.start import settle_tokenizer
from elf_lightning.weights.model import Weights, empty_network

#: The share of the device's peak that a counted plan assumes.
_UTILISATION = 0.35
#: Of the counted memory, for the optimizer's temporaries and the allocator's gaps.
_HEADROOM = 1.3
# One device, and nothing that writes, reports or stops early.
_ALONE = {"devices": 1, "num_nodes": 1, "strategy": "auto", "logger": False, "enable_progress_bar": False}
_ALONE |= dict.fromkeys(("callbacks", "profiler", "max_epochs", "min_epochs", "min_steps", "max_time"))
_ALONE |= {"max_steps": MOST_STEPS, "val_check_interval": 10**9, "num_sanity_val_steps": 0}
_WITHOUT = {"judge": {"judge": None}, "fidelity": {"fidelity": False, "quality": "auto"}}


@dataclass(frozen=True)
class Plan:
    """What a command has left to do. A figure is None where it depends on data that is not here yet.

    Attributes:
        peak_memory_gb: Of one device: allocated on a GPU, resident on a CPU.
        seconds_per_step: Of the last stage.
        basis: What the time and the memory come from.
        to_download: The hub's sets and models that the run will fetch first. Their time is not in `seconds`.
    """

    parameters: int
    steps: int | None
    tokens: float | None
    operations: float | None
    peak_memory_gb: float | None
    seconds: float | None
    seconds_per_step: float
    basis: Literal["measured", "counted"]
    to_download: list[str]
    notes: list[str]


class _Costs(NamedTuple):
    """The seconds of each part of a run, on one device, and its peak memory."""

    step: float
    evaluation: float
    gigabytes: float | None
    once: float = 0.0
    counting: float = 0.0
    validation: float = 0.0


class StagePlanner:
    """Uses the stage's objects up. `weights` are those that it starts from, after `done` steps."""

    def __init__(self, stage: Stage, weights: Weights | None, done: int) -> None:
        self.stage, self.model, self.data, self.done = stage, stage.model, stage.data, done
        self.options, self.batch_size = stage.experiment.trainer_options, stage.data.batch_size
        self.notes = [f"{stage.folder} has taken {done:,} steps. The plan is for the rest."] * bool(done)
        if weights:
            self.model.start_from(weights, self.data.layout)
        settle_tokenizer(self.model.family, self.data, weights, fine_tunes=not self.model.distillation)
        self.hub_sets = self.data.unprepared_hub_sets()
        self.to_download = [name for source in self.hub_sets.values() for name in source.downloads]
        self._stand_in_for_downloads()
        rows = self.data.rows("train")  # the run will find them in the cache, so their time is no part of its own
        self.size = self.data.published_size() if "train" in self.hub_sets else Size(len(rows), rows.tokens)
        self.tokens_per_row = (self.size and self.size.tokens and self.size.tokens / self.size.rows) or (
            rows.tokens / len(rows)
        )
        self.held_out = math.inf if self.hub_sets else len(self.data.rows("validation"))

    def _stand_in_for_downloads(self) -> None:
        data, generation = self.data, self.stage.generation
        for split in self.hub_sets:
            data.use_source(split, StandIn(self.batch_size + self.batch_size // 10 + 40, data.layout))
        if "train" in self.hub_sets:
            self.model.vocabulary = "tokenizer"
            self.notes.append(
                "The training data is still to be downloaded and tokenised, which `elf prepare` does. Until then, the "
                "plan assumes full rows and the tokenizer's whole vocabulary."
            )
        judges = {"judge": generation.judge_name(data.layout.has_source), "fidelity": generation.fidelity_name}
        absent = {key: name for key, name in judges.items() if name and not is_downloaded(name)}
        if absent and generation.counts["validation"] != 0:
            self.to_download += absent.values()
            self.notes.append(
                f"The time and memory of {' and '.join(absent.values())} are left out, as long as no copy is here."
            )
            changes = ({"evaluation": _WITHOUT[key]} for key in absent)
            self.stage.generation = self.stage.experiment.changed(*changes).evaluation

    def plan(self, scores_teacher: bool = False, is_first: bool = True) -> Plan:
        """Unless it `is_first` to train in its job, a cache that it takes over from an earlier stage is full."""
        with TemporaryDirectory() as folder:
            if self.model.distillation:
                self.model.distillation.folder = Path(folder)
            rehearsal = Rehearsal(self.model, self.stage.generation)
            alone: dict[str, Any] = _ALONE | {"default_root_dir": folder, "plugins": [LightningEnvironment()]}
            alone["max_steps"] = 2 * rehearsal.cycle or alone["max_steps"]
            trainer = make_trainer(self.options | alone, [self.stage.experiment.ema, rehearsal], training=False)
            self._share_batch(trainer.strategy.root_device)
            self.model.family.skip_measuring()
            network, bf16 = self._shapes(), trainer.precision == "bf16-mixed"
            gigabytes = self._counted_memory(network, bf16)
            fits = _HEADROOM * gigabytes < cost.device_memory(self.device)
            costs = self._measure(trainer, rehearsal, is_first) if fits else self._count(network, bf16, gigabytes)
        parameters, steps = cost.parameters_of(self.model.network), self.steps_left
        memory = costs.gigabytes
        if memory and self.options["strategy"] == "fsdp":
            memory -= cost.state_gigabytes(parameters) - cost.state_gigabytes(parameters, self.devices)
        if self.devices > 1:
            self.notes.append(f"It assumes {self.devices} devices like this one, whose communication takes no time.")
        tokens = operations = seconds = None
        if steps is None:
            self.notes.append("The length of an epoch is not known until then. --trainer.max_steps gives totals.")
        else:
            tokens = steps * self.batch_size * self.tokens_per_row
            operations = steps * self.batch_size * self.model.flops_per_row
            operations += self.model.family.flops_to_prepare() * (self.done == 0)
            evaluations = self._times_due(self.stage.generation.every_n_steps, but_last=True) + 1 + scores_teacher
            seconds = costs.once + steps * costs.step + evaluations * costs.evaluation if steps else 0.0
            seconds += self._times_due(STEPS_PER_COUNT, but_last=True) * costs.counting
            seconds += self._times_due(self.options["val_check_interval"]) * costs.validation
        basis: Any = "measured" if fits else "counted"
        return Plan(
            parameters, steps, tokens, operations, memory, seconds, costs.step, basis, self.to_download, self.notes
        )

    def _share_batch(self, device: torch.device) -> None:
        """Work out one device's rows of a step, and those of one of its passes."""
        self.device, stated = device, self.options["devices"]
        if str(stated) in ("auto", "-1"):
            stated = torch.cuda.device_count() if device.type == "cuda" else 1
        stated = stated.strip(",").split(",") if isinstance(stated, str) and "," in stated else stated
        self.devices = self.options["num_nodes"] * (len(stated) if isinstance(stated, list) else int(stated))
        require(1 <= self.devices <= self.batch_size, f"{self.devices} devices cannot share {self.batch_size} rows.")
        self.rows_per_device = math.ceil(self.batch_size / self.devices)
        batch = self.data.rows("train").batch([0] * self.rows_per_device)
        self.rows_per_pass = len(self.model.micro_batches(batch, device.type)[0])

    def _shapes(self) -> TokenNetwork:
        """The network, without the memory of its weights unless those are loaded already."""
        model, tokenizer = self.model, self.data.tokenizer
        if model.is_built:
            return model.network
        tokens = model.family.token_ids(self.data.rows("train")) if model.vocabulary == "corpus" else tokenizer
        network = empty_network(model.family, len(tokens), tokenizer.special)
        require_at_least(1, parameters=cost.parameters_of(network))
        return network

    def _counted_memory(self, network: TokenNetwork, bf16: bool) -> float:
        positions, teacher = self.rows_per_pass * self.data.layout.length, self.model.distillation
        return (
            cost.state_gigabytes(cost.parameters_of(network))
            + cost.activation_gigabytes(network, positions, bf16, self.model.activation_checkpointing)
            + (4 * cost.parameters_of(teacher.teacher) / 1e9 if teacher else 0)
        )

    def _settle_steps(self) -> None:
        """The model must have met its data, since a budget of operations is spent by their count."""
        limits = self.stage.limits
        if "train" in self.hub_sets and limits.pop("--trainer.max_epochs", 0) and self.size:
            limits["--trainer.max_epochs"] = self.options["max_epochs"] * (self.size.rows // self.batch_size)
        self.steps_left = max(0, min(limits.values()) - self.done) if limits else None

    def _times_due(self, every: int | None, but_last: bool = False) -> int:
        if not (every and self.steps_left):
            return 0
        return (self.done + self.steps_left - but_last) // every - self.done // every

    @property
    def _samples(self) -> float:
        """Of one sampler and seed, on one device."""
        count = self.stage.generation.counts["validation"] or 0
        return math.ceil(min(count, self.held_out if self.data.layout.has_source else count) / self.devices)

    def _measure(self, trainer: Trainer, rehearsal: Rehearsal, is_first: bool) -> _Costs:
        model, data, generation, started_at = self.model, self.data, self.stage.generation, time.perf_counter()
        model.family.fetch()
        model.bind_data(data, training=True)
        once, started_at = time.perf_counter() - started_at, rehearsal.now()
        fills_cache = is_first or not model.family.cache_filling().share
        self._settle_steps()
        generation.check(model)
        once += rehearsal.now() - started_at
        # Two passes will do for a step: the second is the first that runs beside the gradients.
        loss_rows = min(data.loss_rows, self.held_out) / self.devices
        rehearsed_loss_rows = data.loss_rows = min(
            data.loss_rows, self.rows_per_pass, len(data.rows("validation")) or 1
        )
        model.micro_batch_size = self.rows_per_pass
        if not rehearsal.cycle:  # else the rows of a step differ too much in their cost
            data.batch_size = min(self.rows_per_device, 2 * self.rows_per_pass)
        if self.steps_left is not None and not self._times_due(self.options["val_check_interval"]):
            trainer.limit_val_batches = 0
        trainer.fit(model, datamodule=data)

        passes, update = rehearsal.step
        per_row, length = passes / data.batch_size, data.layout.length
        count, rehearsed_count = (
            per_row * (rehearsal.cycle * rows or counted_rows(rows, length))
            for rows in (self.batch_size, data.batch_size)
        )
        once += rehearsal.warm_up + count - rehearsed_count
        once += self._samples * rehearsal.judging  # the real text is judged once
        filling, gigabytes = model.family.cache_filling(), cost.peak_memory(self.device)
        if filling.share:
            rows_met = (self.steps_left or math.inf) * self.rows_per_device
            share = min(1.0, rows_met / len(data.rows("train"))) if filling.follows_rows else 1.0
            share /= self.devices if filling.of_one_round else 1
            once += (fills_cache or filling.of_one_round) * share * filling.seconds / filling.share
            if gigabytes and self.device.type == "cpu":
                gigabytes += max(0.0, share - filling.share) * filling.gigabytes
        judged = self._samples * len(generation.seeds) * len(generation.samplers(model, "validation"))
        return _Costs(
            step=per_row * self.rows_per_device + update,
            evaluation=self._samples * rehearsal.sample + judged * rehearsal.judging,
            gigabytes=gigabytes,
            once=once,
            counting=count,
            validation=rehearsal.validation * loss_rows / rehearsed_loss_rows,
        )

    def _count(self, network: TokenNetwork, bf16: bool, gigabytes: float) -> _Costs:
        """On the meta device, where nothing is computed."""
        model, generation, layout = self.model, self.stage.generation, self.data.layout
        model.network = network
        model.bind_data(self.data, training=False)
        if model.distillation:
            model.distillation.prepare(network, self.data, model.seed)
        for module in model, *([model.distillation.teacher] if model.distillation else []):
            module.to("meta")
        self._settle_steps()
        model.flops_per_row = model.count_flops_per_row()
        speed = _UTILISATION * cost.peak_flops(self.device, bf16)
        passes = sum(s.candidates * (vars(s).get("steps") or 1) for s in generation.samplers(model, "validation"))
        sampling = self._samples * len(generation.seeds) * passes * 2 * cost.parameters_of(network) * layout.length
        self.notes.append(
            f"The model does not fit this device's {cost.device_memory(self.device):.0f} GB, so no step was taken. The "
            f"memory is counted, and the time assumes {_UTILISATION:.0%} of this device's peak. The judge, and all "
            "that is computed only once, are left out."
        )
        return _Costs(self.rows_per_device * model.flops_per_row / speed, sampling / speed, gigabytes)
