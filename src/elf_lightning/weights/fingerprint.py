"""What made a result. Whether two results are of the same thing is always asked of their fingerprints."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from elf_lightning.settings.mappings import Settings, leaves, without
from elf_lightning.weights.description import Description

#: The settings that name data. A fingerprint holds the content in their place.
DATA_FILES = tuple(f"data.{split}{suffix}" for split in ("train", "validation", "test") for suffix in ("", "_targets"))
#: The settings that name a model or a tokenizer, which may be a local folder.
MODEL_FILES = ("data.tokenizer", "model.embedder.name", "evaluation.judge", "evaluation.fidelity_judge")
#: The settings that change how a model is scored, and not what it learns.
SCORING = (
    *("sampler", "evaluation", "data.loss_rows", "data.paper_outputs", *DATA_FILES[2:]),
    *("distill.sweep", "distill.num_samples", "distill.use_judge"),
)
# Where and how fast a run trains.
_INCIDENTAL = (
    *("trainer", "checkpoints", "data.cache_dir", "data.workers", "model.micro_batch_size", "model.compile"),
    *("model.activation_checkpointing", "model.embedding_cache_gb"),
)
_ONLY_WATCHES = re.compile("Checkpoint|Monitor|ProgressBar|Summary|Writer|Timer")
# An evaluation that differs from an earlier one only in these says the same more fully, or of a later step.
_EXTENT = (
    *("step", "trainer.", "evaluation.sweep", "evaluation.seeds", "evaluation.samples"),
    *("evaluation.metric", "evaluation.quality", "evaluation.lower_is_better"),
)
_OF_FIDELITY = ("evaluation.fidelity_judge", "evaluation.fidelity_judge_files", "evaluation.premise")


@dataclass(frozen=True)
class Fingerprint:
    """Values by dotted key. A key that one side lacks, as a result of an earlier release does, is no difference.

    Attributes:
        training: What decides the weights: the settings, the data's content and the `start`ing weights.
        scoring: What decides their figures: the sampler, the held-out data's content and the scorers.
        weights: The digest of the weights that were scored.
    """

    training: Settings = field(default_factory=dict)
    scoring: Settings = field(default_factory=dict)
    weights: str | None = None

    def repeats(self, other: "Fingerprint") -> bool:
        """Whether both score the same weights in the same way."""
        is_same_step = self.training.get("step") == other.training.get("step")
        is_same_model = self.weights == other.weights if self.weights and other.weights else is_same_step
        return is_same_model and not differing([self.scoring, other.scoring])

    def replaces(self, earlier: "Fingerprint") -> bool:
        """Whether nothing is lost if this evaluation is shown in the place of the earlier one."""
        keys = differing([side.training | side.scoring for side in (self, earlier)])
        ignored = _EXTENT + ("evaluation.judge",) * (earlier.scoring.get("evaluation.judge") is None)
        ignored += _OF_FIDELITY * (earlier.scoring.get("evaluation.fidelity_judge") is None)
        steps_later = self.training["step"] - earlier.training["step"]
        is_same_or_later = steps_later > 0 or (steps_later == 0 and earlier.weights in (None, self.weights))
        return is_same_or_later and all(key.startswith(ignored) for key in keys)

    @property
    def folder_key(self) -> str:
        """The same for evaluations of the same weights that replace each other."""
        scoring = {key: value for key, value in self.scoring.items() if not key.startswith(_EXTENT)}
        return digest([self.weights, scoring])[:8]

    def ranks_with(self, other: "Fingerprint") -> bool:
        """Whether the quality figures of the models' own samplers were taken in the same way."""
        is_by_fidelity = self.scoring.get("evaluation.quality") in ("entailed", "contradicted")
        ignored = {"evaluation.sweep", "evaluation.metric_names", *_OF_FIDELITY * (not is_by_fidelity)}
        return set(differing([self.scoring, other.scoring])) <= ignored

    def is_another_seed_of(self, other: "Fingerprint") -> bool:
        rest = [(side.training | {"seed": None}, side.scoring) for side in (self, other)]
        return self.training.get("seed") != other.training.get("seed") and rest[0] == rest[1]


def differing(sides: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    """The keys whose values differ, each with its value on every side. It is `...` where a side lacks the key."""

    def value(side: Mapping[str, Any], key: str) -> Any:
        section = key.removesuffix("class_path")  # settings leave a default class unnamed
        is_default_class = section != key and any(name.startswith(section) for name in side)
        return side.get(key, None if is_default_class else ...)

    columns = {key: [value(side, key) for side in sides] for key in dict.fromkeys(k for side in sides for k in side)}
    known = {key: [cell for cell in column if cell is not ...] for key, column in columns.items()}
    return {key: columns[key] for key, cells in known.items() if any(cell != cells[0] for cell in cells)}


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, default=str, sort_keys=True).encode()).hexdigest()[:16]


def files_digest(name: Any) -> str | None:
    """Of the content of a local file or folder, such as a judge's. None for a name on the hub."""
    if not isinstance(name, str) or not Path(name).exists():
        return None
    digests = []
    for path in [Path(name), *sorted(Path(name).glob("[!.]*"))]:
        if path.is_file():
            with path.open("rb") as file:
                digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    return digest(digests)


def shareable(settings: Settings) -> Settings:
    """By dotted key, and as JSON holds them. A report gets shared, so a path becomes its digest."""
    flat = {}
    for key, value in leaves(settings):
        text = json.dumps(value, default=str)
        is_hub_model = key.endswith((".name", ".tokenizer", "judge")) and re.fullmatch(r'"\w[\w.-]*/[\w.-]+"', text)
        flat[key] = digest(value) if ("/" in text or "\\" in text) and not is_hub_model else json.loads(text)
    return flat


def training_settings(settings: Settings, is_student: bool) -> Settings:
    """Those of an experiment's settings that decide what it learns, apart from the data's files."""
    learned = without(settings, *_INCIDENTAL, *SCORING, *DATA_FILES, *["distill"] * (not is_student))
    trainer = settings.get("trainer") or {}
    learned["trainer"] = {name: trainer.get(name) for name in ("max_steps", "max_epochs", "precision")}
    callbacks = trainer.get("callbacks") or []
    callbacks = callbacks if isinstance(callbacks, list) else [callbacks]
    learned["trainer"]["callbacks"] = [callback for callback in callbacks if not _ONLY_WATCHES.search(str(callback))]
    # As one value, since a key that it lacks is a difference too.
    learned["first_stage"] = settings.get("first_stage") and digest(settings["first_stage"])
    return shareable(learned)


def training_of(description: Description) -> Settings:
    """The `training` of a model's results."""
    settings = training_settings(description.settings, bool(description.student))
    data = description.data_digest and description.data_digest[:16]
    facts = {"family": description.family, "step": description.step, "data.train": data}
    return facts | start_of(description.lineage, description.cost) | settings


def lineage_of(description: Description) -> str | None:
    """The same for all seeds of an experiment, so that their students are seeds of one too. None without the data."""
    return digest(training_of(description) | {"seed": None}) if description.data_digest else None


def start_of(lineage: str | None, cost: dict[str, float]) -> Settings:
    """What a run began with. Before format 3, only the cost of those weights was kept."""
    if lineage or "earlier_tokens" not in cost:
        return {"start": lineage} if lineage else {}
    return {"start": f"after {cost['earlier_tokens']:.12g} tokens" if cost["earlier_tokens"] else "scratch"}
