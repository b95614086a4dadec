"""Settings as plain mappings: how they merge, and how a variant is named in them.

A variant is a mapping with a `class_path`, beside the class's arguments. The classes that ship go by their bare names.
"""

from collections.abc import Iterator
from typing import Any

from elf_lightning.errors import ElfError, first_line

Settings = dict[str, Any]

#: For each place that takes a variant: the module of the classes that ship for it, and those, the default first.
VARIANTS = {
    "data": ("data.modules", ["TextDataModule", "PairDataModule", "GrammarDataModule"]),
    "model.embedder": ("networks", ["T5Encoder", "T5TokenTable", "GaussianTable", "LearnedTable"]),
    "model.objective": ("flow", ["Objective", "DecoderObjective"]),
    "model.optimizer": ("training.optimizers", ["Muon", "AdamW"]),
    "model.network.inputs": ("networks", ["SelfConditioned", "StateOnly"]),
    "model.network.conditioning": ("networks", ["ControlTokens", "AdaLNZero"]),
    "model.network.prediction": ("networks", ["CleanPrediction", "VelocityPrediction", "NoisePrediction"]),
    "model.network.decoder": ("networks", ["SharedDecoder", "SeparateDecoder"]),
}
SHIPPED = {name: f"elf_lightning.{module}.{name}" for module, names in VARIANTS.values() for name in names}
_REPLACED_WHOLE = ("sweep", "test_sweep")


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
        base = dict(base)
        for key, value in layer.items():
            both_mappings = isinstance(value, dict) and isinstance(base.get(key), dict)
            base[key] = merge(base[key], value) if both_mappings and key not in _REPLACED_WHOLE else value
    return base


def select(settings: Settings, *keys: str) -> Settings:
    return merge({}, *(nest(key, lookup(settings, key)) for key in keys if lookup(settings, key) is not None))


def default_variants() -> Settings:
    return merge({}, *(nest(key, {"class_path": names[0]}) for key, (_, names) in VARIANTS.items()))


def leaves(settings: Settings, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Every (dotted key, value) that is not itself a mapping of settings."""
    for key, value in settings.items():
        if isinstance(value, dict) and key not in _REPLACED_WHOLE:
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def differences(old: Settings, new: Settings) -> dict[str, str]:
    """For each key that differs, a phrase that says how."""
    before, after = dict(leaves(old)), dict(leaves(new))
    return {
        key: f"{key.removesuffix('.class_path')}: {before.get(key)} → {after.get(key)}"
        for key in before | after
        if before.get(key) != after.get(key)
    }


def class_names(settings: Settings) -> set[str]:
    return {value for key, value in leaves(settings) if key.endswith("class_path") and isinstance(value, str)}


def flatten(value: Any, key: str = "") -> Any:
    """From jsonargparse's form of a variant, with `init_args`, or from a bare name, to ours."""
    if key in VARIANTS and isinstance(value, str):
        value = {"class_path": value}
    if not isinstance(value, dict):
        return value
    flat = {name: part for name, part in value.items() if name != "init_args"} | (value.get("init_args") or {})
    path = flat.get("class_path")
    if isinstance(path, str) and path.startswith("elf_lightning.") and path.rpartition(".")[2] in SHIPPED:
        flat["class_path"] = path.rpartition(".")[2]
    return {name: flatten(part, f"{key}.{name}".lstrip(".")) for name, part in flat.items()}


def expand(value: Any) -> Any:
    """To jsonargparse's form."""
    if not isinstance(value, dict):
        return value
    arguments = {name: part if name == "first_stage" else expand(part) for name, part in value.items()}
    if "class_path" not in value:
        return arguments
    path = arguments.pop("class_path")
    return {"class_path": SHIPPED.get(path, path), "init_args": arguments}


def instantiate(kind: type, settings: Settings, key: str) -> Any:
    """The object of this kind that the settings under `key` describe."""
    from jsonargparse import ArgumentError, ArgumentParser

    parser = ArgumentParser(exit_on_error=False)
    parser.add_argument(f"--{key}", type=kind)
    try:
        return parser.instantiate(parser.parse_object(nest(key, expand(lookup(settings, key) or {}))))[key]
    except (ArgumentError, ValueError) as error:
        raise settings_error(error) from error


def settings_error(error: BaseException) -> ElfError:
    """One line from jsonargparse's nested report, which names the key first and the cause last."""
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, ElfError):
            return cause
        cause = cause.__cause__ or cause.__context__
    lines = [line.strip(" -") for line in str(error).splitlines() if line.strip()]
    return ElfError(" ".join(dict.fromkeys(lines))[:600] or first_line(error))
