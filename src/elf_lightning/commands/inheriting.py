"""Which settings a command takes over from the weights that it is given."""

from pathlib import Path

from elf_lightning.commands.parsing import ExperimentCLI, Inputs
from elf_lightning.errors import require
from elf_lightning.experiments import compose, known_experiments
from elf_lightning.settings import Settings, class_names, lookup, merge
from elf_lightning.weights.export import TRAINER_SETTINGS
from elf_lightning.weights.loader import load_weights, locate
from elf_lightning.weights.model import Weights

_SECTIONS = ("seed", "model", "data", "sampler", "ema", "checkpoints", "evaluation", "distill")
_BORROWED_SPLITS = ("validation", "test", "train_targets", "validation_targets", "test_targets")


def resolve(command: str, inputs: Inputs) -> tuple[ExperimentCLI, Settings, Weights | None]:
    """Stack the weights' own settings, the experiments and the flags. The later always wins."""
    name = inputs.weights or inputs.ckpt_path
    require(name or inputs.configs, f"Name an experiment with --config. Known: {', '.join(known_experiments())}.")
    weights = load_weights(name, inputs.configs, inputs.raw_weights) if name else None
    inherited: Settings = {}
    if weights:
        # Nothing of the machine that it ran on: no devices, no folder, and no logger or callback for us to import.
        trusted_classes = class_names(compose(inputs.configs)) | {flag.rpartition("=")[2] for flag in inputs.flags}
        inherited = weights.settings([*_SECTIONS, *TRAINER_SETTINGS], trusted_classes)
    if command == "fit" and inputs.weights:
        # A fine-tuning run is short, so the paper's constant EMA decay would hide it. Nor is it the paper's system.
        inherited = merge(inherited, {"ema": {"warmup": True}, "evaluation": {"paper_system": None}})
    cli = ExperimentCLI(command, compose(inputs.configs, inherited), inputs.flags)
    settings = cli.settings
    if inputs.weights and lookup(inherited, "data.train") not in (None, settings["data"].get("train")):
        # Other training data is not validated on what went with the old.
        given = {flag.partition("=")[0] for flag in inputs.flags}
        named = compose(inputs.configs)["data"]
        stale = [k for k in _BORROWED_SPLITS if k in settings["data"] and k not in named and f"--data.{k}" not in given]
        settings = merge(settings, {"data": dict.fromkeys(stale)})
    return cli, settings, weights


def run_folder(settings: Settings, inputs: Inputs, own: str | None, suffix: str = "") -> Path:
    """The folder that the user named, else the run that the checkpoint `own` belongs to, else one under `runs`."""
    if named := settings["trainer"]["default_root_dir"]:
        return Path(named).expanduser()
    if own and Path(own).expanduser().exists() and (folder := locate(own).absolute().parent).name == "checkpoints":
        return folder.parent
    return Path("runs", inputs.name + suffix)
