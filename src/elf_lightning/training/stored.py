"""The part of the LightningModule that holds a model: building, describing, saving and loading it."""

import math
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import torch
from lightning.pytorch import LightningModule
from torch import Tensor

from elf_lightning.core import family as seam
from elf_lightning.core.network import TokenNetwork
from elf_lightning.core.randomness import seeded
from elf_lightning.core.ranks import rank_and_count
from elf_lightning.core.sampling import BaseSampler
from elf_lightning.data.layout import Layout
from elf_lightning.data.loading import RowDataModule
from elf_lightning.runtime.configurable import Configurable
from elf_lightning.runtime.errors import ElfError, require, require_at_least
from elf_lightning.settings.classes import name_of, parameters
from elf_lightning.settings.mappings import Settings, differences, lookup, merge, select, with_init_args, without
from elf_lightning.settings.parser import Parser, build
from elf_lightning.settings.recipe import find_family, overlays
from elf_lightning.settings.slots import arguments, describe
from elf_lightning.tokenizer import Tokenizer
from elf_lightning.training.average import WeightAverage
from elf_lightning.training.distillation_round import DistillationRound
from elf_lightning.training.position import place_at_step
from elf_lightning.training.provenance import Provenance
from elf_lightning.training.requirements import is_spawning, searches_rate
from elf_lightning.training.shards import whole
from elf_lightning.training.start import settle_tokenizer, starting_network, with_optional_parts
from elf_lightning.weights import checkpoints
from elf_lightning.weights.description import Description
from elf_lightning.weights.loader import load_weights, weights_in
from elf_lightning.weights.model import Weights, settings_of

#: The module's arguments that an experiment states at its top, and not under `model`.
OUTSIDE_MODEL = ("seed", "sampler")
# What the place in the data and the draws depend on. The data itself is compared by its digest.
_DEFINE_THE_ROWS = ("seed", "data.batch_size", "data.length", "data.source_length")
_FROM_SPAWNED_RANK = "_spawned_checkpoint"


class StoredModel(Configurable, LightningModule):
    """A family with its network, which exists once the model has met its data or its weights."""

    #: In a subclass for one family, that family. Its settings are then among the subclass's arguments.
    Family: ClassVar[type[seam.Family] | None] = None
    #: The settings that the saved weights and moments depend on, so that no resume may change them.
    fixed: ClassVar[tuple[str, ...]] = ("vocabulary", "optimizer.class_path", "optimizer.adam_for_unembedding")

    def __init__(
        self, family: seam.Family, vocabulary: Literal["tokenizer", "corpus"], sampler: BaseSampler | None, seed: int
    ) -> None:
        super().__init__()
        require_at_least(0, seed=seed)
        self.family, self.vocabulary, self.seed, self._sampler = family, vocabulary, seed, sampler
        self.network = TokenNetwork()
        self.provenance = Provenance()
        self.average: WeightAverage | None = None
        self.distillation: DistillationRound | None = None
        self._weights: Weights | None = None
        self._data: RowDataModule | None = None
        self._stored_average: dict[str, Tensor] = {}
        self._trains_on_data = False  # otherwise the model is described by the weights that it has loaded
        self._steps_done, self._operations, self.total_steps = 0, 0.0, math.inf

    @classmethod
    def from_settings(cls, family: type[seam.Family], settings: Settings, parser: Parser) -> tuple[Self, Settings]:
        """The module for an experiment's settings, and those of them that it took, with all defaults."""
        of_module = {name: p for name, p in parameters(cls).items() if name not in OUTSIDE_MODEL}
        seed, stated = (
            parser.parse(int, settings.get("seed", 0), "seed").value,
            without(settings["model"], "class_path"),
        )
        with seeded(seed % 2**64):  # an objective may make weights of its own
            taken, model = parser.arguments(parameters(family) | of_module, stated, "model")
        sampler, sampler_settings = parser.parse(family.Sampler, settings.get("sampler", {}), "sampler")
        of_family = {} if cls.Family else {name: taken.pop(name) for name in parameters(family) if name in taken}
        positional = [] if cls.Family else [build(family, of_family, "model")]
        module = build(cls, taken | {"seed": seed, "sampler": sampler}, "model", *positional)
        model = {"class_path": settings["model"]["class_path"]} | model
        return module, {"seed": seed, "model": model, "sampler": sampler_settings}

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls, checkpoint_path: str | Path, map_location: Any = None, raw_weights: bool = False, **changes: Any
    ) -> Self:
        """The model with the EMA's weights, from anything that `--weights` takes. `changes` replace its arguments."""
        weights = load_weights(checkpoint_path, raw=raw_weights)
        stored, parser = weights.description.settings, Parser()
        family = cls.Family or find_family(weights.description.family, parser)
        outside = {name: changes.pop(name) for name in OUTSIDE_MODEL if name in changes}
        module, _ = cls.from_settings(family, stored | outside | {"model": stored["model"] | changes}, parser)
        module.load(weights)
        return module.to(map_location) if isinstance(map_location, str | torch.device) else module

    @property
    def is_built(self) -> bool:
        return type(self.network) is not TokenNetwork

    @property
    def data(self) -> RowDataModule:
        if self._data is None:
            raise ElfError("This model has been neither trained nor loaded.")
        return self._data

    @property
    def tokenizer(self) -> Tokenizer:
        return self._weights.tokenizer if self._data is None and self._weights else self.data.tokenizer

    @property
    def layout(self) -> Layout:
        return self._weights.layout if self._data is None and self._weights else self.data.layout

    @property
    def sampler(self) -> BaseSampler:
        """The model's default: the one that it was given, over its family's for the task."""
        if self._sampler and self.provenance.settings:  # an experiment has applied the family's part itself
            return self._sampler
        parts, names = overlays(type(self.family))[1], [self.layout.task, self._data.family_part if self._data else ""]
        usual = merge({}, *(lookup(parts, f"{name}.sampler") or {} for name in names))
        default = Parser().parse(self.family.Sampler, usual, "sampler").value
        return self._sampler.over(default) if self._sampler else default

    def load(self, weights: Weights, resuming: bool = False, in_a_new_folder: bool = False) -> None:
        """Take these weights, to evaluate them, to start a run from them, or to continue theirs."""
        self.network, self._weights, self._trains_on_data = weights.network(self.family), weights, False
        self.family.prepare(self.network, None, weights.tokenizer)
        if resuming:
            self.provenance.continue_from(weights, in_a_new_folder)
        else:
            self.provenance.start_from(weights)

    def start_from(self, weights: Weights, layout: Layout) -> None:
        """Take these weights for a new run on rows of this layout. For another task, the network may grow."""
        self.load(
            weights if weights.layout.task == layout.task else with_optional_parts(weights, self.family, self.seed)
        )
        self.provenance.start_from(weights)

    def learn_from(self, distillation: DistillationRound) -> None:
        """Train by a round of distillation instead of by the family's own loss."""
        self.distillation, self.provenance.student = distillation, distillation.record

    def bind_data(
        self, data: RowDataModule, training: bool, before_tokenising: Callable[[], None] = lambda: None
    ) -> None:
        """Agree on the tokenizer with this data, and make or widen the network where that is needed."""
        if data is self._data and (self._trains_on_data or not training):
            return
        is_built = self.is_built
        start = self._as_weights() if is_built and self._trains_on_data else self._weights
        settle_tokenizer(self.family, data, start, fine_tunes=training and not self.distillation)
        if start and start.layout.task != data.layout.task:
            is_for_text = describe(self._sampler, self.family.Sampler) == start.description.settings.get("sampler")
            self._sampler = None if is_for_text and not self.provenance.settings else self._sampler
        self.family.check(data.tokenizer, data.layout.length)
        before_tokenising()
        if training or (not is_built and data.is_prepared("train")):
            _ = data.steps_per_epoch, data.rows("validation")
            loaded, rows = self.network if is_built else None, data.rows("train")
            if not self.distillation:  # a student writes its teacher's tokens
                self.network = starting_network(self.family, data, self.vocabulary == "corpus", self.seed, loaded)
            self.family.prepare(self.network, rows, data.tokenizer)
            if self.distillation:
                self.distillation.prepare(self.network, data, self.seed)
            self._trains_on_data = True
        elif self._trains_on_data:  # what was trained on other data stays described by that
            self._weights, self._trains_on_data = start, False
            self.provenance.stored = start.description if start else None
        self._data = data

    def _as_weights(self) -> Weights:
        tensors = {name: whole(tensor) for name, tensor in self.network.state_dict().items()}
        return Weights("This model", self.describe(), tensors | self.family.frozen_tensors(), self.data.tokenizer)

    @property
    def steps_per_epoch(self) -> int:
        """The data's, unless the Trainer's `limit_train_batches` makes an epoch shorter."""
        limit, steps = self.trainer.limit_train_batches, self.data.steps_per_epoch
        return max(1, min(steps, limit) if isinstance(limit, int) else int(steps * limit))

    @property
    def fixed_settings(self) -> tuple[str, ...]:
        """The settings, or their first parts, that no resume may change."""
        return *_DEFINE_THE_ROWS, *(f"model.{name}" for name in (*self.family.defining, *self.fixed))

    def settings(self) -> Settings:
        """The experiment that gives this model and its data again."""
        taken = {name: p for name, p in parameters(type(self)).items() if name not in OUTSIDE_MODEL}
        is_ours = type(self).__module__.startswith("elf_lightning.") or not self.Family
        model = {"class_path": name_of(type(self.family) if is_ours else type(self))}
        model |= arguments(taken, self.given_arguments()) | settings_of(self.family)
        ema = {"ema": {"decay": self.average.decay, "warmup": self.average.warmup}} if self.average else {}
        sampler = describe(self.sampler, self.family.Sampler)
        return {"seed": self.seed, "model": model, "data": describe(self.data, RowDataModule), "sampler": sampler} | ema

    def describe(self) -> Description:
        """Tokens are counted as in the paper: epochs times the corpus."""
        if not self._trains_on_data:
            return self.provenance.of_stored()
        rows, step = self.data.rows("train"), self._steps_done
        cost = {"tokens": step * self.data.batch_size * rows.tokens / len(rows), "operations": self._operations}
        family, layout, measured = name_of(type(self.family)), asdict(self.data.layout), self.family.measured()
        settings = self.provenance.settings or self.settings()
        known = Description(settings, family, layout, step, measured, cost, data_digest=rows.digest)
        return self.provenance.completed(known)

    def keep_average(self, decay: float, warmup: bool) -> None:
        """Average the weights from now on, and evaluate with the average."""
        self.average = self.average or WeightAverage(decay, warmup)
        self.average.decay, self.average.warmup = decay, warmup

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        description = self.describe()
        checkpoint["elf"] = description.to_json()
        # LightningCLI lays these over its command line in silence, so they hold only what the weights dictate.
        defining = select(description.settings["model"], *self.family.defining, "vocabulary")
        checkpoint[self.CHECKPOINT_HYPER_PARAMS_KEY] = with_init_args(defining)
        checkpoint["tokenizer"] = checkpoints.pack_tokenizer(self.tokenizer)
        checkpoint["frozen"] = self.family.frozen_tensors()
        checkpoint["ema"] = self.average.on_host(rank_and_count()[0] == 0) if self.average else {}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        resumes = self.trainer.state.fn == "fit"
        weights = weights_in(checkpoint, str(self.trainer.ckpt_path), raw=resumes)
        if resumes:
            self._resume(checkpoint, weights)
        else:
            self.average, self._data = None, None
            self.load(weights)
            self.bind_data(self.trainer.datamodule, training=False)  # type: ignore[attr-defined]
            checkpoint["state_dict"] = self.state_dict()

    def _resume(self, checkpoint: dict[str, Any], weights: Weights) -> None:
        description = weights.description
        require(
            description.data_digest == self.data.rows("train").digest,
            f"The training data has changed since {weights.name} was saved, so that run cannot continue. "
            "To start a new run from its weights, use load_from_checkpoint.",
        )
        require(
            not searches_rate(self.trainer) or Path(weights.name).name.startswith(".lr_find"),  # its own, to undo it
            "LearningRateFinder would lose the checkpoint's step and optimizer. Continue the run without it.",
        )
        if self._weights is None or not self.provenance.settings:  # otherwise a command has checked and loaded it
            weights.network(self.family)  # refuses a model of another shape or encoder
            changed = differences(description.settings, self.describe().settings)
            fixed = [change for key, change in changed.items() if key.startswith(self.fixed_settings)]
            require(not fixed, f"The run in {weights.name} cannot continue with {'; '.join(fixed)}.")
            self.provenance.continue_from(weights)
        require(
            checkpoint["state_dict"].keys() == self.state_dict().keys(),
            f"The run in {weights.name} cannot continue with a loss that has other weights. Start from its weights.",
        )
        self._steps_done, self._operations = checkpoint["global_step"], description.cost.get("operations", 0.0)
        epochs, steps = (lookup(description.settings, f"trainer.max_{unit}") or 0 for unit in ("epochs", "steps"))
        self.total_steps = min((n for n in (epochs * self.steps_per_epoch, steps) if n > 0), default=math.inf)
        self._stored_average = checkpoint["ema"] if self._steps_done else {}
        place_at_step(checkpoint, self.steps_per_epoch)

    def state_dict(self, *positional: Any, **named: Any) -> Any:
        """A spawned rank sends only this back to a model that has no network yet, so the rest of the run joins it."""
        state, trainer = super().state_dict(*positional, **named), self._trainer
        if trainer and trainer.state.finished and trainer.state.fn == "fit" and is_spawning(trainer):
            state[_FROM_SPAWNED_RANK] = {"average": self.average and (self.average.decay, self.average.warmup)}
            self.on_save_checkpoint(state[_FROM_SPAWNED_RANK])
        return state

    def load_state_dict(self, state_dict: Mapping[str, Any], *positional: Any, **named: Any) -> Any:
        if checkpoint := state_dict.get(_FROM_SPAWNED_RANK):
            state_dict = {name: tensor for name, tensor in state_dict.items() if name != _FROM_SPAWNED_RANK}
            self._data = None
            self.load(weights_in(checkpoint | {"state_dict": state_dict}, "This model", raw=True), resuming=True)
            if checkpoint["average"]:
                self.average = WeightAverage(*checkpoint["average"])
                self.average.start(self.network, checkpoint["ema"])
        return super().load_state_dict(state_dict, *positional, **named)
