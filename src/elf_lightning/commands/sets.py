"""A set of experiments: a YAML file that names runs, and gives the `elf` commands of each."""

import json
import math
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from elf_lightning.runtime.errors import ElfError, require, require_at_least
from elf_lightning.settings.files import PRESETS, read_yaml
from elf_lightning.settings.mappings import leaves
from elf_lightning.stages.experiment import SECTIONS
from elf_lightning.weights.fingerprint import digest
from elf_lightning.weights.loader import BEST_SUFFIX

_SETS = PRESETS / "sets"
TRAINING, SCORING = ("fit", "distill"), ("validate", "test")
_FOLDER = "--trainer.default_root_dir"
_SET_BY_COMPARE = ("--seed", "--seed_everything", _FOLDER)
_LONGEST_LABEL = 120


class SeededRun(NamedTuple):
    """One run with one seed. `needs` holds the folders of the runs whose weights it reads.

    Attributes:
        entry: Its name in the set's file.
        settings: Its point of the set's grid, as the text of each flag.
    """

    name: str
    folder: Path
    commands: list[list[str]]
    needs: list[Path]
    entry: str
    settings: dict[str, str]


@dataclass(frozen=True)
class ExperimentSet:
    """`runs` holds each run's command lines, split into words. The word `@NAME` is the folder of an earlier run.

    Every run is made for each combination of the `grid`'s values.
    """

    runs: dict[str, list[list[str]]]
    seeds: list[int]
    grid: dict[str, list[str]] = field(default_factory=dict)

    def over_seeds(self, output: Path, flags: Sequence[str]) -> Iterator[SeededRun]:
        """Seed by seed, so that a set that is stopped early has every run once."""
        for flag in flags:
            require(flag.split("=")[0] not in _SET_BY_COMPARE, f"Use --seeds and --output in place of {flag}.")
            key = flag.split("=")[0].removeprefix("--")
            is_varied = flag.startswith("--") and key in self.grid and key != "config"
            require(not is_varied, f"{flag} cannot be given, since the set's grid varies it.")
        for seed, values in product(self.seeds, product(*self.grid.values())):
            settings = dict(zip(self.grid, values, strict=True))
            # They come last, and a class before its arguments, since naming a class drops those.
            keys = sorted(settings, key=lambda key: key.removesuffix(".class_path").count("."))
            of_grid = [word for key in keys for word in (f"--{key}", settings[key])]
            places = {name: Path(name, _label(settings)) for name in self.runs}
            folders = {f"@{name}": output / place / f"seed-{seed}" for name, place in places.items()}
            weights = {word + end: f"{folder}{end}" for word, folder in folders.items() for end in ("", BEST_SUFFIX)}
            for name, lines in self.runs.items():
                folder, commands = folders[f"@{name}"], []
                for line in lines:
                    words = [weights.get(word, word) for word in line]
                    if line[0] in TRAINING:
                        words += ["--seed", str(seed)]
                    elif "--weights" not in line:
                        words += ["--weights", str(folder)]
                    commands.append([*words, *flags, *of_grid, _FOLDER, str(folder)])
                needs = [folders[word.removesuffix(BEST_SUFFIX)] for line in lines for word in line if word in weights]
                title = places[name].as_posix() + f"/seed-{seed}" * (len(self.seeds) > 1)
                yield SeededRun(title, folder, commands, [need for need in needs if need != folder], name, settings)


def _label(settings: dict[str, str]) -> str:
    """A folder's name for a point of the grid, such as "lr=0.01,depth=4". Adding values to the grid changes none."""
    short = [key.rpartition(".")[2] for key in settings]
    names = short if len(set(short)) == len(short) else settings
    label = ",".join(f"{name}={text}" for name, text in zip(names, settings.values(), strict=True))
    plain = re.sub(r"[^\w.,=+-]+", "_", label, flags=re.ASCII)[:_LONGEST_LABEL]
    return label if plain == label else f"{plain}-{digest(label)[:8]}"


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
        is_known = key in ("runs", "seeds", "flags", "grid")
        require(is_known, f"{path} has '{key}', but a set holds only runs, seeds, flags and grid.")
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
        for number, line in enumerate(lines):
            require(line[:1] and line[0] in TRAINING + SCORING, f"{where}: begin with fit, distill, validate or test.")
            for word in line + shared:
                is_own_best = number > 0 and word == f"@{run}{BEST_SUFFIX}"
                is_earlier = word[1:].removesuffix(BEST_SUFFIX) in runs
                require(word[:1] != "@" or is_earlier or is_own_best, f"{where}: {word} is no earlier run of this set.")
                require(word.split("=")[0] not in _SET_BY_COMPARE, f"{where}: `elf compare` sets {word} itself.")
        runs[str(run)] = [line + shared for line in lines]
    return ExperimentSet(runs, seeds, _grid(content.get("grid") or {}, f"{path}, grid"))


def _grid(stated: Any, where: str) -> dict[str, list[str]]:
    require(isinstance(stated, dict), f"{where}: map each setting to a list, as in model.optimizer.lr: [0.001, 0.01].")
    grid = {}
    for name, values in leaves(stated):
        key = str(name).removeprefix("--")
        require(f"--{key}" not in _SET_BY_COMPARE, f"{where}: `elf compare` sets {key} itself.")
        require(key.partition(".")[0] in ("config", *SECTIONS), f"{where}: '{key}' is no setting.")
        require(isinstance(values, list) and values, f"{where}: {key} needs a list of values.")
        grid[key] = [value if isinstance(value, str) else json.dumps(value, default=str) for value in values]
        require(len(set(grid[key])) == len(values), f"{where}: {key} has a value twice.")
    require_at_least(0, grid_points=math.prod(map(len, grid.values())))
    return grid


def _words(line: Any, where: str) -> list[str]:
    require(isinstance(line, str), f"{where}: a command is one text. If it holds a colon, put it in quotes.")
    try:
        words = shlex.split(" ".join(line.split()))  # also at the no-break spaces of a pasted command
    except ValueError as error:
        raise ElfError(f"{where}: {error}.") from error
    return [part for word in words for part in (word.split("=", 1) if word.startswith("--weights=") else [word])]
