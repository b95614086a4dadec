"""What a command was asked to do: which settings it takes from where, and which folder it works in."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from elf_lightning.data.loading import SPLITS, RowDataModule
from elf_lightning.data.modules import PairDataModule
from elf_lightning.runtime.errors import require
from elf_lightning.settings.classes import load_shipped, name_of, parameters, shipped_class
from elf_lightning.settings.command import OF_A_RUN, PORTABLE, Command
from elf_lightning.settings.files import Layer, known_experiments
from elf_lightning.settings.flags import Flag
from elf_lightning.settings.mappings import Settings, lookup, merge, select, without
from elf_lightning.settings.recipe import Recipe
from elf_lightning.settings.slots import arguments
from elf_lightning.stages.experiment import Experiment, model_classes, with_absolute_paths
from elf_lightning.stages.folders import command_of
from elf_lightning.stages.text_to_pairs import inherited_by_pairs
from elf_lightning.weights import checkpoints
from elf_lightning.weights.loader import load_weights, run_of
from elf_lightning.weights.model import Weights


@dataclass(frozen=True)
class Job:
    """One command line. Its settings are the weights' own, then the experiments, then the flags: see `Recipe`.

    Attributes:
        command: The name of the `elf` command.
        dry_run: Whether it is only to be planned.
    """

    configs: Sequence[str] = ()
    flags: Sequence[Flag] = ()
    weights: str | None = None
    ckpt_path: str | None = None
    raw_weights: bool = False
    command: str = "validate"
    dry_run: bool = False

    def __post_init__(self) -> None:
        require(not (self.weights and self.ckpt_path), "Give either --weights or --ckpt_path, not both.")
        require(
            self.weights or self.ckpt_path or self.configs,
            f"Name an experiment with --config. Known: {', '.join(known_experiments())}.",
        )
        require(self.weights or self.ckpt_path or not self.raw_weights, "--raw_weights needs --weights.")

    @cached_property
    def model(self) -> Weights | None:
        name = self.weights or self.ckpt_path
        return load_weights(name, self.configs, self.raw_weights) if name else None

    @cached_property
    def _users_recipe(self) -> Recipe:
        """The files and flags alone, without any stored model or run."""
        return Recipe(self.configs, self.flags)

    @property
    def fine_tunes(self) -> bool:
        return bool(self.weights) and self.command in ("fit", "prepare")

    def experiment(self, as_new: bool = False) -> Experiment:
        """A run that has begun goes on by its own stored settings, with what the user has changed, unless `as_new`."""
        if as_new or self.command in ("validate", "test"):
            return self._experiment(None)
        return self._experiment(self._model_command if self.ckpt_path else command_of(self.folder))

    @property
    def _model_command(self) -> Command:
        return self.model.description.own_command if self.model else Command()

    def _experiment(self, resumed: Command | None) -> Experiment:
        earlier, repeats = resumed or self._model_command, bool(resumed) and not self.ckpt_path
        recipe = Recipe(self.configs, self.flags, self._inherited(), earlier, bool(resumed), repeats)
        if self.model:
            stored, named = self.model.description.family, name_of(model_classes(recipe.model_name, recipe.parser)[0])
            require(stored == named, f"{self.model.name} is a model of the family {stored}, not of {named}.")
        return Experiment.of(recipe)

    def _inherited(self) -> Settings:
        """The stored model's settings, less those that no longer go with the user's data."""
        if self.model is None:
            return {}
        stored = select(self.model.description.settings, *(OF_A_RUN if self.ckpt_path else PORTABLE))
        if self.fine_tunes and not self.model.layout.has_source and self._names_pairs():
            stored = inherited_by_pairs(
                stored, model_classes(stored["model"]["class_path"], self._users_recipe.parser)[0]
            )
        if self.weights and (method := lookup(stored, "distill.class_path")) and shipped_class(method):
            stored = without(stored, "distill.class_path")  # what made the model is not what distils it next
        data = stored["data"]
        changed = {name for name, value in self._stated_data(data["class_path"]).items() if value != data.get(name)}
        # A file of sources goes with its file of targets, and other training data not with the old validation data.
        stale = [name for split in SPLITS if changed & (pair := {split, f"{split}_targets"}) for name in pair]
        if self.weights and "train" in changed:
            stale += [f"{split}{suffix}" for split in SPLITS for suffix in ("", "_targets")] + ["limit", "more_train"]
        stored = merge(stored, {"data": {name: None for name in stale if name in data}})
        if self.fine_tunes:
            # A fine-tuning run is short, so the paper's constant EMA decay would hide it. Nor is it the paper's system.
            stored = merge(stored, {"ema": {"warmup": True}, "evaluation": {"paper_system": None}})
        if self.fine_tunes and "train" in changed and "lossless" in data:
            stored = merge(without(stored, "data.format"), {"data": {"lossless": True, "paper_outputs": False}})
        return stored

    def _names_pairs(self) -> bool:
        load_shipped()
        data = self._users_recipe.stated().get("data")
        name = lookup(data, "class_path") if isinstance(data, dict) else data
        return bool(name) and issubclass(self._users_recipe.parser.find(name, (RowDataModule,), "data"), PairDataModule)

    def _stated_data(self, stored_class: str) -> Settings:
        """What the user says of the data. Naming another class, such as WMT14, also names its splits."""
        stated = lookup(with_absolute_paths(self._users_recipe.stated()), "data")
        stated = stated if isinstance(stated, dict) else {}
        named = shipped_class(str(stated.get("class_path"))) if stated.get("class_path") != stored_class else None
        return select(arguments(parameters(named), {}) if named else {}, *SPLITS) | stated

    @cached_property
    def folder(self) -> Path:
        """The folder that the user named, else the run of a model that is continued or scored, else one in `runs`."""
        named = lookup(Recipe(flags=self.flags).stated(), "trainer.default_root_dir")
        for layer in reversed(self._users_recipe.layers):
            if not named and (named := lookup(layer.settings, "trainer.default_root_dir")):
                # A run's own config means that run, wherever it has been moved.
                named = layer.path.parent if _is_a_runs_own(layer) else named
        if named and "${" in str(named):
            named = self._experiment(None).trainer_options["default_root_dir"]
        if named:
            return Path(str(named)).expanduser()
        model = self.weights or self.ckpt_path
        if model and not self.fine_tunes and self.command != "distill" and (run := run_of(model)):
            return run
        suffixes = {"distill": "-distilled", "validate": "-validate", "test": "-test"}
        return Path("runs", self.name + ("-tuned" if self.fine_tunes else suffixes.get(self.command, "")))

    @property
    def name(self) -> str:
        parts = [Path(c).stem if Path(c).suffix else c for c in self.configs if not c.startswith("hardware/")]
        parts += [Path(self.weights).stem] if self.weights and not parts else []
        return "-".join(parts).replace("/", "_").replace(":", "-") or "run"


def _is_a_runs_own(layer: Layer) -> bool:
    """A project may have a `config.yaml` beside a `checkpoints` folder too, but only a run's states every section."""
    is_complete = layer.settings.keys() >= {"seed", "model", "data", "sampler", "ema", "checkpoints", "first_stage"}
    saved = checkpoints.latest(layer.path.with_name(checkpoints.FOLDER))
    return layer.path.name == "config.yaml" and is_complete and saved is not None
