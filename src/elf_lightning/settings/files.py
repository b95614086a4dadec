"""Finding and reading experiment files."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from elf_lightning.runtime.errors import ElfError, first_line, require
from elf_lightning.runtime.limits import YAML_CHARACTERS, YAML_DEPTH, YAML_FILES
from elf_lightning.settings.mappings import Settings, escaped, normalised

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the YAML folders inside the package. A checkout has them at its top.
PRESETS = _PACKAGE / "presets" if (_PACKAGE / "presets").is_dir() else _PACKAGE.parents[1]


class Layer(NamedTuple):
    """One file's settings.

    Attributes:
        family_parts: The parts of each family's `overlays.yaml` that follow it.
        experiment: Its name, if it was found as one that ships. A file that is given by its path is the user's own.
    """

    path: Path
    settings: Settings
    family_parts: Sequence[str] = ()
    experiment: str | None = None

    @property
    def ships(self) -> bool:
        return bool(self.experiment) or self.path.is_relative_to(_PACKAGE / "families")


def _shipped(name: str) -> Path:
    return PRESETS / ("" if name.startswith("callbacks/") else "experiments") / f"{name}.yaml"


def _ships(name: str) -> bool:
    return not Path(name).is_absolute() and ".." not in Path(name).parts and _shipped(name).is_file()


def known_experiments() -> list[str]:
    root = PRESETS / "experiments"
    return sorted(path.relative_to(root).with_suffix("").as_posix() for path in root.rglob("*.yaml"))


def find(name: str, beside: Path = Path()) -> Path:
    """A YAML file, an experiment such as `owt/elf_b`, or a preset such as `callbacks/ema`."""
    shipped, local = _shipped(name), beside / Path(name).expanduser()
    for path in (local, shipped) if local.suffix else (shipped, local):
        if path.is_file():
            return path.absolute()
    raise ElfError(f"'{name}' is neither a YAML file nor an experiment. Known: {', '.join(known_experiments())}.")


@lru_cache(256)
def read_yaml(text: str | bytes, name: object) -> Any:
    """A job reads the same files many times. So the result is shared, and must not be changed."""
    try:
        depth = 0
        for event in yaml.parse(text):  # the loader would recurse to any depth
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            require(depth <= YAML_DEPTH, f"{name} nests more than {YAML_DEPTH} levels, which is the limit.")
        reader = yaml.reader.Reader(text)  # it knows YAML's encodings and their byte order marks
        return OmegaConf.to_container(OmegaConf.create(reader.prefix(len(text)).rstrip("\0")))
    except (yaml.YAMLError, OmegaConfBaseException, AssertionError, OSError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f", line {mark.line + 1}" if mark else ""
        raise ElfError(f"{name}{where}: not valid YAML: {getattr(error, 'problem', first_line(error))}") from error


def to_yaml(settings: Settings) -> str:
    """A file that gives these very settings, also where a text looks like a `${...}` or a number."""
    return OmegaConf.to_yaml(escaped(settings))


def read_settings(path: Path) -> Settings:
    require(path.stat().st_size <= YAML_CHARACTERS, f"{path} is over {YAML_CHARACTERS:,} bytes, which is the limit.")
    content = read_yaml(path.read_bytes(), path)
    require(isinstance(content, dict), f"{path} must hold a mapping of settings.")
    return normalised(content)


def read_layers(names: Sequence[str]) -> list[Layer]:
    """The files in the order that they apply: each after those that it `extends`."""
    layers: list[Layer] = []

    def add(name: str, beside: Path, children: tuple[Path, ...]) -> None:
        path = find(name, beside)
        require(path.resolve() not in children, f"{path} extends itself.")
        require(len(children) < YAML_DEPTH, f"`extends` goes more than {YAML_DEPTH} files deep, which is the limit.")
        content = read_settings(path)
        parents = content.pop("extends", None) or []
        for parent in parents if isinstance(parents, list) else [parents]:
            add(str(parent), path.parent, (*children, path.resolve()))
        named = content.pop("family_part", None) or []
        parts = named if isinstance(named, list) else [named]
        require(all(isinstance(part, str) for part in parts), f"{path}: `family_part` must be a name, such as tiny.")
        layers.append(Layer(path, content, parts, name if _ships(name) and path == _shipped(name) else None))
        require(len(layers) <= YAML_FILES, f"`extends` brings in more than {YAML_FILES} files, which is the limit.")

    for name in names:
        add(str(name), Path(), ())
    return layers


def shipped_layers(names: Sequence[str]) -> list[Layer]:
    """Those of these files that still ship, without the ones that they extend."""
    return [read_layers([name])[-1] for name in names if _ships(name)]
