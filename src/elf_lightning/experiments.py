"""Finding experiment files, and stacking them into one mapping of settings."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from elf_lightning.data.lines import read_lines
from elf_lightning.errors import ElfError, first_line, require
from elf_lightning.settings import SHIPPED, Settings, class_names, default_variants, flatten, merge

_PACKAGE = Path(__file__).parent
# A wheel carries the YAML folders inside the package. A checkout has them at its top.
PRESETS = _PACKAGE / "presets" if (_PACKAGE / "presets").is_dir() else _PACKAGE.parents[1]


def known_experiments() -> list[str]:
    root = PRESETS / "experiments"
    return sorted(path.relative_to(root).with_suffix("").as_posix() for path in root.rglob("*.yaml"))


def find(name: str, beside: Path = Path()) -> Path:
    """A YAML file, an experiment such as `owt/elf_b`, or a preset such as `callbacks/ema`."""
    shipped = PRESETS / ("" if name.startswith("callbacks/") else "experiments") / f"{name}.yaml"
    own = beside / Path(name).expanduser()
    for path in (own, shipped) if own.suffix else (shipped, own):
        if path.is_file():
            return path
    raise ElfError(f"'{name}' is neither a YAML file nor an experiment. Known: {', '.join(known_experiments())}.")


def _read(path: Path) -> Settings:
    try:
        content = OmegaConf.to_container(OmegaConf.create("".join(read_lines(path))))
    except (yaml.YAMLError, OmegaConfBaseException, AssertionError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f", line {mark.line + 1}" if mark else ""
        raise ElfError(f"{path}{where}: not valid YAML: {getattr(error, 'problem', first_line(error))}") from error
    if not isinstance(content, dict):
        raise ElfError(f"{path} must hold a mapping of settings.")
    return {str(key): value for key, value in content.items()}


def _layers(path: Path, children: tuple[Path, ...] = ()) -> Iterator[tuple[Path, Settings]]:
    """The file's ancestors, then the file."""
    require(path.resolve() not in children, f"{path} extends itself.")
    content = _read(path)
    parents = content.pop("extends", None) or []
    for parent in parents if isinstance(parents, list) else [parents]:
        yield from _layers(find(str(parent), path.parent), (*children, path.resolve()))
    yield path, content


def compose(names: Sequence[str], base: Settings | None = None) -> Settings:
    """Stack these files over `base`, in order, and resolve `${...}` over the result.

    A file's `when: {CLASS: settings}` applies only if the settings so far use that class. That lets one overlay serve
    text and pairs, or Muon and AdamW.
    """
    settings = merge(default_variants(), base or {})
    for path, layer in (layer for name in names for layer in _layers(find(name))):
        conditions = layer.pop("when", None) or {}
        settings = merge(settings, flatten(layer))
        require(isinstance(conditions, dict), f"{path}: `when` must map class names to settings.")
        for name, extra in conditions.items():
            require(name in SHIPPED or "." in name, f"{path}: `when` names the unknown class '{name}'.")
            if name in class_names(settings | {"first_stage": None}):
                settings = merge(settings, flatten(extra or {}))
    try:
        resolved = OmegaConf.to_container(OmegaConf.create(settings), resolve=True, throw_on_missing=True)
    except OmegaConfBaseException as error:
        raise ElfError(f"Cannot resolve '{error.full_key}': {first_line(error)}") from error
    assert isinstance(resolved, dict)
    return {str(key): value for key, value in resolved.items()}
