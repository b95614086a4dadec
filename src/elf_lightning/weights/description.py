"""What a checkpoint or an export says of itself, and reading that from each released format."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any

from elf_lightning import __version__
from elf_lightning.runtime.errors import ElfError, first_line, require
from elf_lightning.settings.mappings import Settings, lookup, merge, nest, without

FORMAT_VERSION = 2
# What format 1 did, in the settings that came later.
_BEFORE_2 = {"data": {"format": 1, "lossless": False}, "model": {"prompt_share": 0.0}}
# Its defaults that are written otherwise now.
_SAME_MEANING = {
    "model.class_path": (None, "ELF"),
    "model.objective.mask_token": (32099, None),
    "data.tokenizer": ("google-t5/t5-small", None),
    "trainer.enable_autolog_hparams": (False, True),
}


@dataclass(frozen=True)
class Description:
    """All that is known of a model, apart from its tensors and its tokenizer.

    Attributes:
        settings: The whole experiment.
        family: The name of the model's family.
        layout: The fields of its rows' `Layout`.
        step: Optimizer steps taken.
        measured: What its family measured on the training data.
        cost: Training `tokens` and `operations`, and as `earlier_tokens` and `earlier_operations` those behind the
            weights that the run started from. A figure that is not known is left out.
        student: For a distilled model, its `steps`, and its `teacher`'s fingerprint.
        origin: The fingerprint of the weights that the run started from.
        data_digest: The digest of the training rows.
        predates: Settings that did not exist when the run began, with the values that keep it the same run.
        release: The version of elf-lightning that wrote this.
    """

    settings: Settings
    family: str
    layout: dict[str, Any]
    step: int = 0
    measured: list[float] = field(default_factory=list)
    cost: dict[str, float] = field(default_factory=dict)
    student: Settings | None = None
    origin: str | None = None
    data_digest: str | None = None
    predates: Settings = field(default_factory=dict)
    release: str = __version__

    def to_json(self) -> str:
        return json.dumps({"format": "elf-lightning", "format_version": FORMAT_VERSION, **asdict(self)}, indent=2)

    @staticmethod
    def from_json(text: str, name: str) -> "Description":
        try:
            content = json.loads(text)
            require(content.pop("format", None) == "elf-lightning", f"{name} is not a model of elf-lightning.")
            found = content.pop("format_version")
            require(
                found <= FORMAT_VERSION,
                f"{name} has format version {found}, and this release reads up to {FORMAT_VERSION}. "
                "Upgrade elf-lightning.",
            )
            # That would let a stranger's file reach into the environment.
            require(
                "${" not in json.dumps(content), f"{name} has settings with ${{...}} in them, so it was not loaded."
            )
            description = Description(**(_from_format_1(content) if found == 1 else content))
            require(isinstance(description.settings["model"], dict), f"{name} has a damaged description.")
            return description
        except (json.JSONDecodeError, AttributeError, KeyError, TypeError) as error:
            raise ElfError(f"{name} has a damaged description: {first_line(error)}") from error


def without_own_metrics(settings: Settings) -> Settings:
    """So that a model can be evaluated where the classes of its maker's metrics are not at hand."""
    ranks_by_one = lookup(settings, "evaluation.quality") in (lookup(settings, "evaluation.metrics") or ())
    return without(settings, "evaluation.metrics", *["evaluation.quality"] * ranks_by_one)


def _from_format_1(content: dict[str, Any]) -> dict[str, Any]:
    """It knew one family, and took the layout from the data's settings."""
    settings = content["settings"]
    data, paper = settings["data"], {"paper_outputs": bool(lookup(settings, "evaluation.paper_system"))}
    is_pairs = data["class_path"] == "PairDataModule" or "source_length" in data
    length = data.get("length", 128 if is_pairs else 1024)
    source_length = (data.get("source_length") or length // 2) if is_pairs else 0
    # A user's own DataModule need not take the new settings.
    predates = _BEFORE_2 if "." not in data["class_path"] else {"model": _BEFORE_2["model"]}
    if lookup(settings, "model.embedder.class_path") == "T5Encoder":
        settings = merge(settings, {"model": {"embedder": {"layer": None}}})
    for key, (then, now) in _SAME_MEANING.items():
        settings = merge(settings, nest(key, now)) if lookup(settings, key) == then else settings
    measured = content.pop("embedding_statistics") or []
    return content | {
        "settings": merge(settings, predates, {"data": paper} if "data" in predates else {}),
        "family": "ELF",
        "layout": {"length": length, "source_length": source_length} | paper,
        "measured": measured,
        "predates": predates,
        "release": "0.1.0",
    }
