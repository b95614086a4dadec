"""Naming samplers by the settings in which they differ. Here a sampler of any family is a plain mapping."""

from collections.abc import Mapping, Sequence
from typing import Any

from elf_lightning.weights.fingerprint import differing

SamplerSettings = Mapping[str, Any]


def varied(samplers: Sequence[SamplerSettings]) -> list[str]:
    """The settings in which these samplers differ."""
    return list(differing(samplers))


def label(sampler: SamplerSettings, names: Sequence[str]) -> str:
    """Such as "steps=8,gamma=1.5"."""
    values = {name: sampler[name] for name in names if name in sampler}
    return ",".join(f"{name}={format(value, 'g') if type(value) is float else value}" for name, value in values.items())


def label_among(sampler: SamplerSettings, samplers: Sequence[SamplerSettings]) -> str:
    """What tells a sampler from the others of its sweep. It names the file of its samples."""
    return label(sampler, varied(samplers) or ["steps"]) or "default"
