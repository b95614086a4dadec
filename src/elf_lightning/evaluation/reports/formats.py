"""Reading the files that hold results. What an earlier release wrote becomes today's format here, and only here."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from elf_lightning.runtime.atomic import write_text
from elf_lightning.runtime.errors import ElfError, first_line, require
from elf_lightning.settings.mappings import Settings, lookup
from elf_lightning.weights.fingerprint import DATA_FILES, Fingerprint, digest, shareable, start_of

FORMAT_VERSION = 3
_Result = TypeVar("_Result")
# What the samplers of ELF and FLM did before they had these settings, by their rules.
_OF_A_FLOW = {"early_stop": 1, "time_shift": 1.0, "momentum": 0.0}
_OF_ELF = _OF_A_FLOW | {"noise_scale": 1.0, "renoise_scale": 1.2, "probe_guidance": 1.0, "repetition_guidance": 0.0}
_LATER_PROTOCOL = {"lower_is_better": False} | dict.fromkeys(["prompt_tokens", "answer", "fidelity_judge", "premise"])
_LATER_SETTINGS = {"released": _OF_ELF, "printed": _OF_ELF, "euler": _OF_A_FLOW, "jump": _OF_A_FLOW}


def write_result(file: Path, content: Settings) -> None:
    write_text(file, json.dumps({"format_version": FORMAT_VERSION, **content}, indent=2) + "\n")


def read_result(file: Path, build: Callable[[Settings], _Result]) -> _Result:
    """What `build` makes of the content of a frontier.json, metrics.json, best.json or progress.json."""
    try:
        content = json.loads(file.read_text(encoding="utf-8-sig"))
        version = content.pop("format_version", 2)  # only frontier.json had one
        require(version <= FORMAT_VERSION, f"{file} has format version {version}. Upgrade elf-lightning.")
        return build(content if version == FORMAT_VERSION else _before_fingerprints(content))
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise ElfError(f"{file} is damaged: {first_line(error)}") from error


def read_fingerprint(file: Path) -> Fingerprint:
    return read_result(file, lambda content: Fingerprint(**content["fingerprint"]))


def scoring_of(protocol: Settings, samplers: Sequence[Mapping[str, Any]], sampler_class: str | None) -> Settings:
    """The part of a fingerprint's `scoring` that every release has stored."""
    evaluation = protocol | {"sweep": digest(samplers) if len(samplers) > 1 else None}
    return shareable({"sampler": {"class_path": sampler_class, **samplers[0]}, "evaluation": evaluation})


def _before_fingerprints(content: Settings) -> Settings:
    if "commands" in content:
        commands = content["commands"]
        return {"commands": commands, "requests": [None] * len(commands), "report": content["report"]}
    settings, points = content.pop("settings", {}), content.get("points", [content])
    for point in points:
        point["sampler"].setdefault("candidates", 1)
        for name, value in _LATER_SETTINGS.get(point["sampler"].get("rule"), {}).items():
            point["sampler"].setdefault(name, value)
    protocol = _LATER_PROTOCOL | content["protocol"]
    sampler_class = settings.get("sampler.class_path") or lookup(settings, "sampler.class_path")
    scoring = scoring_of(protocol, [point["sampler"] for point in points], sampler_class)
    training = {"step": content["step"]} | start_of(None, content.get("cost", {}))
    if "points" in content:
        scoring["evaluation.seeds"] = content["seeds"]
        training["family"] = content.get("family", "ELF")
        for key, value in settings.items():
            if not key.startswith(("sampler.", "first_stage")):
                training[f"{key}_path" if key in DATA_FILES else key] = value  # a digest of the path, not the content
    return content | {"fingerprint": {"training": training, "scoring": scoring}}
