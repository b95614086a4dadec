"""What a checkpoint or an export says of itself, and reading that from each released format."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any

from elf_lightning import __version__
from elf_lightning.core.answers import AnswerRule, answer_rule
from elf_lightning.runtime.errors import ElfError, first_line, require
from elf_lightning.settings.command import Command
from elf_lightning.settings.mappings import Settings, lookup, without
from elf_lightning.settings.migrations import FORMAT_VERSION, migrated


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
        lineage: Of those weights too, but the same for all seeds of their experiment.
        data_digest: The digest of the training rows.
        command: The command that began the run.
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
    command: Command = field(default_factory=Command)
    release: str = __version__
    lineage: str | None = None

    @property
    def own_command(self) -> Command:
        """With this model's settings. Those of a student or a first stage differ from their job's."""
        return self.command.with_settings(self.settings)

    @property
    def answer(self) -> AnswerRule | None:
        return answer_rule(*(lookup(self.settings, f"evaluation.{name}") for name in ("answer", "quality")))

    def to_json(self) -> str:
        return json.dumps({"format": "elf-lightning", "format_version": FORMAT_VERSION, **asdict(self)}, indent=2)

    @staticmethod
    def from_json(text: str, name: str) -> "Description":
        try:
            content = json.loads(text)
            require(content.pop("format", None) == "elf-lightning", f"{name} is not a model of elf-lightning.")
            version = content.pop("format_version")
            require(
                version <= FORMAT_VERSION,
                f"{name} has format version {version}, and this release reads up to {FORMAT_VERSION}. "
                "Upgrade elf-lightning.",
            )
            content = migrated(content, version)
            description = Description(command=Command(**content.pop("command")), **content)
            require(isinstance(description.settings["model"], dict), f"{name} has a damaged description.")
            return description
        except (json.JSONDecodeError, AttributeError, KeyError, TypeError) as error:
            raise ElfError(f"{name} has a damaged description: {first_line(error)}") from error


def without_own_metrics(settings: Settings) -> Settings:
    """So that a model can be evaluated where the classes of its maker's metrics are not at hand."""
    ranks_by_one = lookup(settings, "evaluation.quality") in (lookup(settings, "evaluation.metrics") or ())
    return without(settings, "evaluation.metrics", *["evaluation.quality"] * ranks_by_one)
