"""Settings as plain mappings: how they merge, and how a variant is named in them.

A variant is a mapping with a `class_path`, beside the class's arguments. The classes that ship go by their bare names.
"""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from jsonargparse import ArgumentError, ArgumentParser, Namespace

from elf_lightning.errors import ElfError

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
SHIPPED = {name: f"elf_lightning.data.paper.{name}" for name in ("OpenWebText", "WMT14", "XSum")}
SHIPPED |= {name: f"elf_lightning.{module}.{name}" for module, names in VARIANTS.values() for name in names}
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
    """For each of the old keys that differs, a phrase that says how."""
    before, after = dict(leaves(old)), dict(leaves(new))
    return {
        key: f"{key.removesuffix('.class_path')}: {before[key]} → {after.get(key)}"
        for key in before
        if before[key] != after.get(key)
    }


def class_names(value: Any) -> set[str]:
    """Every `class_path`, however deep it lies."""
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else []
    own = {str(value["class_path"])} if isinstance(value, dict) and "class_path" in value else set()
    return own.union(*map(class_names, parts))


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


def _parse(kind: type, settings: Settings, key: str) -> tuple[ArgumentParser, Namespace]:
    parser = ArgumentParser(exit_on_error=False)
    parser.add_argument(f"--{key}", type=kind)
    with explained():
        return parser, parser.parse_object(nest(key, expand(lookup(settings, key) or {})))


def instantiate(kind: type, settings: Settings, key: str) -> Any:
    """The object of this kind that the settings under `key` describe."""
    parser, parsed = _parse(kind, settings, key)
    with explained():
        return parser.instantiate(parsed)[key]


def with_defaults(kind: type, settings: Settings, key: str) -> Settings:
    """The settings with all that `kind` takes spelled out under `key`, so that later defaults cannot change them."""
    parser, parsed = _parse(kind, settings, key)
    return merge(settings, dumped(parser, parsed))


def dumped(parser: ArgumentParser, parsed: Namespace) -> Settings:
    return flatten(json.loads(parser.dump(parsed, format="json", skip_unset=False)))


@contextmanager
def explained() -> Iterator[None]:
    """Make one line of jsonargparse's nested report, or pass on the error of ours that is behind it."""
    try:
        yield
    except (ArgumentError, ValueError, TypeError) as error:
        cause: BaseException | None = error
        while cause is not None:
            if isinstance(cause, ElfError):
                raise cause from None
            cause = cause.__cause__ or cause.__context__
        raise ElfError(_condensed(str(error))) from error


def _condensed(report: str) -> str:
    keys = re.findall(r'Parser key "(.+?)"', report)
    if unknown := re.search(r"Option '(.+?)' is not accepted|Group '(.+?)' does not accept option '(.+?)'", report):
        return f"There is no setting '{'.'.join([*keys, *filter(None, unknown.groups())])}'. --help lists them."
    if unknown := re.search(r"dot import path string: (\S+)", report):
        shipped = ", ".join(VARIANTS.get(".".join(keys), ("", ["none"]))[1])
        return f"{'.'.join(keys)}: there is no class '{unknown[1]}'. Name one by its import path, or one of: {shipped}."
    noise = (
        "Parser key",
        "Does not validate",
        "Subtypes",
        "Errors",
        "Given value type",
        "Expected a path",
        "Problem with given class",
    )
    lines = [line.strip(" -") for line in report.splitlines()]
    causes = [line for line in lines if line and not line.startswith(noise) and "NoneType" not in line]
    causes = [line for line in causes if not re.match(r"Given value: (\{|Nested|Namespace)", line)]
    text = re.sub(r"<class '(.+?)'>", r"\1", " ".join(dict.fromkeys(causes))).replace("typing.Literal", "value of ")
    return (f"{'.'.join(keys)}: " if keys else "") + text[:400]
