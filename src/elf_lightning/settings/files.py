"""Finding and reading experiment files."""

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from elf_lightning.runtime.errors import ElfError, first_line, require
from elf_lightning.runtime.limits import YAML_CHARACTERS, YAML_DEPTH, YAML_FILES
from elf_lightning.settings.mappings import Settings, lookup, normalised

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the YAML folders inside the package. A checkout has them at its top.
PRESETS = _PACKAGE / "presets" if (_PACKAGE / "presets").is_dir() else _PACKAGE.parents[1]


class Layer(NamedTuple):
    path: Path
    settings: Settings

    @property
    def experiment(self) -> str | None:
        """Its name, if it ships."""
        root = PRESETS / "experiments"
        return self.path.relative_to(root).with_suffix("").as_posix() if self.path.is_relative_to(root) else None


def known_experiments() -> list[str]:
    root = PRESETS / "experiments"
    return sorted(path.relative_to(root).with_suffix("").as_posix() for path in root.rglob("*.yaml"))


def find(name: str, beside: Path = Path()) -> Path:
    """A YAML file, an experiment such as `owt/elf_b`, or a preset such as `callbacks/ema`."""
    shipped = PRESETS / ("" if name.startswith("callbacks/") else "experiments") / f"{name}.yaml"
    own = beside / Path(name).expanduser()
    for path in (own, shipped) if own.suffix else (shipped, own):
        if path.is_file():
            return path.absolute()
    raise ElfError(f"'{name}' is neither a YAML file nor an experiment. Known: {', '.join(known_experiments())}.")


def read_yaml(text: str | bytes, name: object) -> Any:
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


def read_settings(path: Path) -> Settings:
    require(path.stat().st_size <= YAML_CHARACTERS, f"{path} is over {YAML_CHARACTERS:,} bytes, which is the limit.")
    content = read_yaml(path.read_bytes(), path)
    require(isinstance(content, dict), f"{path} must hold a mapping of settings.")
    return normalised(content)


def read_layers(names: Sequence[str]) -> list[Layer]:
    """The files in the order that they apply: each after those that it `extends`."""
    layers: list[Layer] = []
    read = cache(read_settings)

    def add(path: Path, children: tuple[Path, ...]) -> None:
        require(path.resolve() not in children, f"{path} extends itself.")
        require(len(children) < YAML_DEPTH, f"`extends` goes more than {YAML_DEPTH} files deep, which is the limit.")
        content = dict(read(path))
        parents = content.pop("extends", None) or []
        for parent in parents if isinstance(parents, list) else [parents]:
            add(find(str(parent), path.parent), (*children, path.resolve()))
        layers.append(Layer(path, content))
        require(len(layers) <= YAML_FILES, f"`extends` brings in more than {YAML_FILES} files, which is the limit.")

    for name in names:
        add(find(str(name)), ())
    return layers


def interpolated(settings: Settings) -> Settings:
    """With each `${...}` replaced."""
    if "${" not in repr(settings) and "???" not in repr(settings):
        return settings
    require(
        _size(settings, "", settings, {}) <= YAML_CHARACTERS,
        f"With each ${{...}} replaced, the settings have over {YAML_CHARACTERS:,} characters, which is the limit.",
    )
    try:
        return normalised(OmegaConf.to_container(OmegaConf.create(settings), resolve=True, throw_on_missing=True))
    except OmegaConfBaseException as error:
        raise ElfError(f"Cannot resolve '{error.full_key}': {first_line(error)}") from error


def _size(value: Any, key: str, root: Settings, known: dict[str, int]) -> int:
    """The characters that `value` will have, counted without writing them out."""
    if key not in known:
        known[key] = 0  # OmegaConf reports a cycle
        if isinstance(value, dict):
            known[key] = sum(_size(part, f"{key}.{name}".lstrip("."), root, known) for name, part in value.items())
        else:
            references = re.findall(r"\$\{\s*(\.*)([\w.]+)\s*\}", str(value))
            keys = [".".join([*key.split(".")[: -len(dots)], name]) if dots else name for dots, name in references]
            known[key] = len(str(value)) + sum(_size(lookup(root, other), other, root, known) for other in keys)
    return known[key]
