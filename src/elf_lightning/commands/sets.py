"""A set of experiments: a YAML file that names runs, and gives the `elf` commands of each."""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from elf_lightning.runtime.errors import ElfError, require, require_at_least
from elf_lightning.settings.files import PRESETS, read_yaml

_SETS = PRESETS / "sets"
TRAINING, SCORING = ("fit", "distill"), ("validate", "test")
_FOLDER = "--trainer.default_root_dir"
_SET_BY_COMPARE = ("--seed", "--seed_everything", _FOLDER)


class SeededRun(NamedTuple):
    """One run with one seed. `needs` holds the folders of the runs whose weights it reads."""

    name: str
    folder: Path
    commands: list[list[str]]
    needs: list[Path]


@dataclass(frozen=True)
class ExperimentSet:
    """`runs` holds each run's command lines, split into words. The word `@NAME` is the folder of an earlier run."""

    runs: dict[str, list[list[str]]]
    seeds: list[int]

    def over_seeds(self, output: Path, flags: Sequence[str]) -> Iterator[SeededRun]:
        """Seed by seed, so that a set that is stopped early has every run once."""
        for flag in flags:
            require(flag.split("=")[0] not in _SET_BY_COMPARE, f"Use --seeds and --output in place of {flag}.")
        for seed in self.seeds:
            folders = {f"@{name}": output / name / f"seed-{seed}" for name in self.runs}
            for name, lines in self.runs.items():
                folder, commands = folders[f"@{name}"], []
                for line in lines:
                    words = [str(folders.get(word, word)) for word in line]
                    if line[0] in TRAINING:
                        words += ["--seed", str(seed)]
                    elif "--weights" not in line:
                        words += ["--weights", str(folder)]
                    commands.append([*words, *flags, _FOLDER, str(folder)])
                needs = [folders[word] for line in lines for word in line if word in folders]
                yield SeededRun(f"{name}/seed-{seed}" if len(self.seeds) > 1 else name, folder, commands, needs)


def known_sets() -> list[str]:
    return sorted(path.relative_to(_SETS).with_suffix("").as_posix() for path in _SETS.rglob("*.yaml"))


def read_set(name: str, seeds: list[int] | None = None) -> ExperimentSet:
    """A shipped set, or a YAML file. `seeds` replace its own."""
    path = _SETS / f"{name}.yaml" if name in known_sets() else Path(name)
    require(path.is_file(), f"'{name}' is neither a YAML file nor a set. Known: {', '.join(known_sets())}.")
    content = read_yaml(path.read_bytes(), path)
    require(
        isinstance(content, dict) and isinstance(content.get("runs"), dict) and content["runs"],
        f"{path} needs `runs`, which maps each run's name to its commands.",
    )
    for key in content:
        require(key in ("runs", "seeds", "flags"), f"{path} has '{key}', but a set holds only runs, seeds and flags.")
    seeds = seeds or content.get("seeds", [0])
    is_list = isinstance(seeds, list) and seeds and all(type(seed) is int for seed in seeds)
    require(is_list and len(set(seeds)) == len(seeds), f"The seeds must be a list of different whole numbers: {seeds}.")
    require_at_least(0, seed=min(seeds))
    shared = _words(content.get("flags") or "", f"{path}, flags")
    runs: dict[str, list[list[str]]] = {}
    for run, given in content["runs"].items():
        where = f"{path}, run '{run}'"
        require(re.fullmatch(r"\w[\w.+-]*", str(run)), f"{where}: a name may hold only letters, digits and _ . + -")
        lines = [_words(line, where) for line in (given if isinstance(given, list) and given else [given])]
        for line in lines:
            require(line[:1] and line[0] in TRAINING + SCORING, f"{where}: begin with fit, distill, validate or test.")
            for word in line + shared:
                require(word[:1] != "@" or word[1:] in runs, f"{where}: {word} is no earlier run of this set.")
                require(word.split("=")[0] not in _SET_BY_COMPARE, f"{where}: `elf compare` sets {word} itself.")
        runs[str(run)] = [line + shared for line in lines]
    return ExperimentSet(runs, seeds)


def _words(line: Any, where: str) -> list[str]:
    require(isinstance(line, str), f"{where}: a command is one text. If it holds a colon, put it in quotes.")
    try:
        words = shlex.split(" ".join(line.split()))  # also at the no-break spaces of a pasted command
    except ValueError as error:
        raise ElfError(f"{where}: {error}.") from error
    return [part for word in words for part in (word.split("=", 1) if word.startswith("--weights=") else [word])]
