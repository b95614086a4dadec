"""Settings from the command line: `--section.name VALUE`, `--section.name=VALUE`, and `+=` to add to a list."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from elf_lightning.runtime.errors import ElfError
from elf_lightning.settings.files import read_yaml
from elf_lightning.settings.mappings import REPLACED_WHOLE, Settings, lookup, merge, nest, normalised

#: A dotted key and its value. A key that ends in + adds to a list.
Flag = tuple[str, Any]


def read_flag(key: str, text: str) -> Flag:
    """A single value stays text, since the setting's type decides whether `2024` is a number or a file's name."""
    value: Any = None if text == "null" else normalised(text)
    if text.startswith(("{", "[")) and not key.endswith(".template"):  # there, {question} is no mapping
        with suppress(ElfError):  # it may be a glob, such as [ab].txt
            value = normalised(read_yaml(text, "a flag"))
    return key.replace(".init_args.", ".").removesuffix(".init_args").replace("seed_everything", "seed"), value


def apply(settings: Settings, flags: Sequence[Flag]) -> Settings:
    sweeps: dict[str, Settings] = {}  # flags replace the files' sweep, but not each other's axes
    for key, value in flags:
        parent, _, name = key.rpartition(".")
        if name in REPLACED_WHOLE:
            sweeps[key] = value if isinstance(value, dict) else {}
        if parent.rpartition(".")[2] in REPLACED_WHOLE and not key.endswith("+"):
            sweeps[parent] = sweeps.get(parent, {}) | {name: value}
            key, value = parent, sweeps[parent]
        elif key.endswith("+"):
            key, old = key[:-1], lookup(settings, key[:-1]) or []
            value = [part for side in (old, value) for part in (side if isinstance(side, list) else [side])]
        elif parent and isinstance(listed := lookup(settings, parent), list) and listed:  # a setting of the last one
            key, value = parent, [*listed[:-1], merge({"last": listed[-1]}, {"last": {name: value}})["last"]]
        settings = merge(settings, nest(key, value))
    return settings
