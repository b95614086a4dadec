"""Settings as plain mappings, and how they merge.

A variant is a mapping with a `class_path` beside the class's arguments, or that name alone.
"""

import re
from functools import partial
from typing import Any

from elf_lightning.runtime import nested

Settings = dict[str, Any]

REPLACED_WHOLE = ("sweep", "test_sweep")
leaves = partial(nested.leaves, whole=REPLACED_WHOLE)


def nest(key: str, value: Any) -> Settings:
    """("a.b", 1) to {"a": {"b": 1}}."""
    first, _, rest = key.partition(".")
    return {first: nest(rest, value) if rest else value}


def lookup(settings: Any, key: str) -> Any:
    for part in key.split("."):
        settings = settings.get(part) if isinstance(settings, dict) else None
    return settings


def merge(base: Settings, *layers: Settings) -> Settings:
    """Later layers win, key by key. A variant of another class keeps none of the earlier one's arguments."""
    for layer in layers:
        if "class_path" in base and layer.get("class_path", base["class_path"]) != base["class_path"]:
            base = {}
        base = base | {key: _merged(key, base.get(key), value) for key, value in layer.items()}
    return base


def _merged(key: str, old: Any, new: Any) -> Any:
    if key in REPLACED_WHOLE:
        return new
    if isinstance(new, dict) and isinstance(old, dict | str):
        return merge({"class_path": old} if isinstance(old, str) else old, new)
    if isinstance(new, str) and isinstance(old, dict) and "class_path" in old:
        return old if old["class_path"] == new else new
    return new


def select(settings: Settings, *keys: str) -> Settings:
    return merge({}, *(nest(key, lookup(settings, key)) for key in keys if lookup(settings, key) is not None))


def without(settings: Settings, *keys: str) -> Settings:
    """A copy that lacks these dotted keys."""
    for key in keys:
        first, _, rest = key.partition(".")
        if not rest:
            settings = {name: value for name, value in settings.items() if name != first}
        elif isinstance(settings.get(first), dict):
            settings = settings | {first: without(settings[first], rest)}
    return settings


def differences(old: Settings, new: Settings) -> dict[str, str]:
    """For each of the old keys that differs, and each new member of a mapping of variants, a phrase that says how."""
    after = dict(leaves(new))
    holders = {key: lookup(new, key.rsplit(".", 2)[0]) for key in after if key.endswith(".class_path")}
    members = [key for key, holder in holders.items() if holder and all(type(part) is dict for part in holder.values())]
    before = dict.fromkeys(members) | dict(leaves(old))
    return {
        key: f"{key.removesuffix('.class_path')}: {before[key]} → {after.get(key)}"
        for key in before
        if before[key] != after.get(key)
    }


def strings(value: Any) -> set[str]:
    """Every string value, however deep it lies. The names of all classes are among them."""
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else []
    return {str(value)} if isinstance(value, str) else set().union(*map(strings, parts))


def escaped(value: Any) -> Any:
    """So that OmegaConf takes each `${` for text. It halves the backslashes before one."""
    if isinstance(value, dict):
        return {name: escaped(part) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return [escaped(part) for part in value]
    return re.sub(r"(?<!\\)(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value


def with_init_args(value: Any) -> Any:
    """Lightning's form, with a class's arguments under `init_args`."""
    if not isinstance(value, dict):
        return value
    parts = {name: with_init_args(part) for name, part in value.items()}
    return {"class_path": parts.pop("class_path"), "init_args": parts} if "class_path" in parts else parts


def normalised(value: Any) -> Any:
    """With `init_args` beside their `class_path`, as we write them, and our own classes by their bare names."""
    if isinstance(value, list):
        return [normalised(part) for part in value]
    if isinstance(value, str) and re.fullmatch(r"elf_lightning(\.\w+)*\.[A-Z]\w+", value):
        return value.rpartition(".")[2]
    if not isinstance(value, dict):
        return value
    flat = {str(name): normalised(part) for name, part in value.items()}
    if isinstance(flat.get("init_args") or {}, dict):
        flat |= flat.pop("init_args", None) or {}
    return flat
