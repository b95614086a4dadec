"""`${...}` in the files' settings."""

import re
from collections.abc import Sequence
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from elf_lightning.runtime.errors import ElfError, first_line, require
from elf_lightning.runtime.limits import YAML_CHARACTERS
from elf_lightning.settings.flags import Flag, apply
from elf_lightning.settings.mappings import Settings, leaves, lookup, merge, nest, normalised, strings


def interpolated(settings: Settings, flags: Sequence[Flag]) -> Settings:
    """With each `${...}` replaced by what it refers to once the flags apply. A flag's own value is never replaced."""
    pending = [key for key, value in leaves(settings) if _is_pending(value)]
    if not pending:
        return settings
    seen = [(k, v) for k, v in flags if not _is_pending(v) and not k.startswith(tuple(f"{p}." for p in pending))]
    flagged = apply(settings, [(key, value) for key, value in seen if _is_small(value) and not key.endswith("+")])
    require(
        _size(flagged, "", flagged, {}) <= YAML_CHARACTERS,
        f"With each ${{...}} replaced, the settings have over {YAML_CHARACTERS:,} characters, which is the limit.",
    )
    try:
        config = OmegaConf.create(flagged, flags={"allow_objects": True})
        resolved = normalised(OmegaConf.to_container(config, resolve=True, throw_on_missing=True))
    except OmegaConfBaseException as error:
        raise ElfError(f"Cannot resolve '{error.full_key}': {first_line(error)}") from error
    return merge(settings, *(nest(key, None) for key in pending), *(nest(k, lookup(resolved, k)) for k in pending))


def _is_pending(value: Any) -> bool:
    return any("${" in text or text == "???" for text in strings(value))


def _is_small(value: Any) -> bool:
    """False for examples that were handed in from Python. No setting refers to those."""
    return not isinstance(value, list | tuple) or len(value) <= 1000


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
