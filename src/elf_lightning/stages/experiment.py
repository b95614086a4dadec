"""An experiment as objects, made from its settings."""

from collections.abc import Mapping
from dataclasses import dataclass
from glob import glob
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, Trainer

from elf_lightning.callbacks.checkpoints import Checkpoints
from elf_lightning.callbacks.ema import EMA
from elf_lightning.callbacks.generation import Generation
from elf_lightning.callbacks.throughput import Throughput
from elf_lightning.core.family import Family
from elf_lightning.core.rounds import Rounds
from elf_lightning.data.loading import SPLITS
from elf_lightning.data.modules import RowDataModule
from elf_lightning.runtime.errors import require
from elf_lightning.settings.classes import load_shipped, parameters
from elf_lightning.settings.mappings import Settings, lookup, merge, nest, normalised, without
from elf_lightning.settings.parser import Parsed, Parser, require_known
from elf_lightning.settings.recipe import Recipe, find_family
from elf_lightning.stages import trainers
from elf_lightning.training.module import LanguageModel
from elf_lightning.weights.fingerprint import DATA_FILES, MODEL_FILES

CALLBACKS = {"ema": EMA, "checkpoints": Checkpoints, "evaluation": Generation}
SECTIONS = ("seed", "model", "data", "sampler", "trainer", *CALLBACKS, "distill", "first_stage")
_PATHS = (*DATA_FILES, *MODEL_FILES, "data.more_train", "data.cache_dir")


@dataclass(frozen=True)
class Experiment:
    """The objects of one run.

    Attributes:
        trainer_options: The arguments of the Trainer.
        distill: How `elf distill` distils the model, if its family has a method.
        first_stage: The settings that differ in a stage that is trained first.
        settings: All of it as a plain mapping, with every default.
    """

    model: LanguageModel
    data: RowDataModule
    ema: EMA
    checkpoints: Checkpoints
    evaluation: Generation
    trainer_options: dict[str, Any]
    distill: Rounds | None
    first_stage: Settings | None
    settings: Settings
    parser: Parser

    @property
    def callbacks(self) -> list[Callback]:
        return [self.ema, Throughput(), self.evaluation, self.checkpoints]

    def trainer(self, **options: Any) -> Trainer:
        """The Trainer that `elf fit` would use. `options` replace its arguments, and `callbacks` join its own."""
        return trainers.make_trainer(self.trainer_options | options, self.callbacks, training=True)

    def changed(self, *changes: Settings) -> "Experiment":
        """New objects of the same job, for these settings with `changes` over them."""
        return self.with_settings(merge(self.settings, *changes))

    def with_settings(self, settings: Settings) -> "Experiment":
        experiment = Experiment.parse(settings, self.parser)
        experiment.model.provenance.command = self.model.provenance.command
        return experiment

    @staticmethod
    def of(recipe: Recipe) -> "Experiment":
        family, module = model_classes(recipe.model_name, recipe.parser)
        flagged = [key for key, _ in recipe.flags if key.startswith("distill.")]
        require(family.Rounds or not flagged, f"--{''.join(flagged[:1])}: this model's family cannot be distilled.")
        experiment = Experiment.parse(recipe.compose(family, parameters(module)), recipe.parser)
        for key in flagged:
            require(
                key.split(".")[1].removesuffix("+") in ("class_path", *experiment.settings["distill"]),
                f"--{key} is no setting of {type(experiment.distill).__name__}.",
            )
        # No checkpoint should carry examples that were handed in from memory.
        in_memory = [split for split in SPLITS if isinstance(experiment.settings["data"].get(split), list)]
        stored, provenance = merge(experiment.settings, {"data": dict.fromkeys(in_memory)}), experiment.model.provenance
        provenance.settings, provenance.command = stored, recipe.command(family, stored)
        return experiment

    @staticmethod
    def parse(settings: Settings, parser: Parser) -> "Experiment":
        settings = with_absolute_paths(settings)
        for key in {"weights", "ckpt_path", "raw_weights"} & settings.keys():
            require(not settings[key], f"'{key}' is given on the command line, not in a YAML file.")
        require_known(settings, SECTIONS)
        family, module = model_classes(settings["model"]["class_path"], parser)
        model, complete = module.from_settings(family, settings, parser)
        data, complete["data"] = parser.parse(RowDataModule, settings["data"], "data")
        options, complete["trainer"] = trainers.parse(settings.get("trainer", {}), parser)
        callbacks = []
        for key, kind in CALLBACKS.items():
            callback, section = parser.parse(kind, settings.get(key, {}), key)
            callbacks.append(callback)
            complete[key] = without(section, "class_path") if type(callback) is kind else section
        distill = None
        if family.Rounds:
            distill, complete["distill"] = _parse_method(family.Rounds, settings.get("distill", {}), parser)
        first_stage = parser.parse(dict[str, Any] | None, settings.get("first_stage"), "first_stage").value
        complete["first_stage"] = first_stage
        model.provenance.settings = complete
        ema, checkpoints, evaluation = callbacks
        return Experiment(model, data, ema, checkpoints, evaluation, options, distill, first_stage, complete, parser)


def _parse_method(usual: type[Rounds], stated: Any, parser: Parser) -> Parsed:
    """Shared experiments and stored models hold settings of the family's other methods too. Those are left out."""
    methods, stated = (usual, *usual.alternatives), {"class_path": stated} if isinstance(stated, str) else stated
    name = lookup(stated, "class_path")
    kind = parser.find(name, methods, "distill") if name else usual
    if isinstance(stated, dict):
        stated = without(stated, *{key for other in methods for key in parameters(other)} - parameters(kind).keys())
    return parser.parse(usual if issubclass(kind, usual) else Rounds, stated, "distill")


def model_classes(name: str, parser: Parser) -> tuple[type[Family], type[LanguageModel]]:
    """`model.class_path` names a family, or a subclass of the module that has its family."""
    load_shipped()
    named = find_family(name, parser, LanguageModel)
    if issubclass(named, Family):
        return named, LanguageModel
    require(named.Family, f"model: {name} has no family. Derive it from ELF, or give it the attribute `Family`.")
    return named.Family, named


def with_absolute_paths(settings: Settings) -> Settings:
    """So that a checkpoint finds its local files from any folder."""
    for key in _PATHS:
        if isinstance(name := lookup(settings, key), str | Path):
            path = Path(name).expanduser()
            if key == "data.cache_dir" or path.exists() or glob(str(path), recursive=True):  # noqa: PTH207
                settings = merge(settings, nest(key, str(path.absolute())))
    return settings


def load_experiment(*configs: str | Path, settings: Mapping[str, Any] | None = None) -> Experiment:
    """The model, data and callbacks of these experiments and YAML files.

    Args:
        settings: Values over the files, by the dotted names of the flags: `{"data.train": "my.txt"}`.
    """
    return Experiment.of(Recipe(list(map(str, configs)), list(normalised(dict(settings or {})).items())))
