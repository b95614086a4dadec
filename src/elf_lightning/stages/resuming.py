"""Deciding whether a folder's checkpoints are this run's, and what a resume may change."""

from dataclasses import dataclass
from pathlib import Path

from elf_lightning.runtime.errors import require
from elf_lightning.settings.classes import name_of
from elf_lightning.settings.mappings import Settings, differences, without
from elf_lightning.training.module import LanguageModel
from elf_lightning.weights import checkpoints
from elf_lightning.weights.loader import load_weights, locate
from elf_lightning.weights.model import Weights

# Settings that a resume may change. Any other change might as well be a new experiment, so it takes a --ckpt_path.
_FREE = ("trainer.", "checkpoints.", "evaluation.", "sampler.", "data.", "distill.", "first_stage")
_NEW_RUN = "For a new run, name another folder with --trainer.default_root_dir."


@dataclass(frozen=True)
class Resume:
    """The checkpoint to continue from. `is_named` is whether --ckpt_path named it."""

    path: Path
    weights: Weights
    is_named: bool

    def check_settings(self, model: LanguageModel, settings: Settings) -> list[str]:
        """Refuse a change that cannot be applied, and return the others."""
        description, student, family = self.weights.description, model.provenance.student, name_of(type(model.family))
        require(
            description.family == family,
            f"{self.path} is a run of the family {description.family}, not of {family}. {_NEW_RUN}",
        )
        before, after = (without(record or {}, "measured") for record in (description.student, student))
        require(
            before.get("teacher") == after.get("teacher"),
            f"{self.path} was distilled from another teacher, or only one of the two runs has one. {_NEW_RUN}",
        )
        require(before == after, f"{self.path} was distilled with {before}, not {after}. {_NEW_RUN}")
        changed = differences(description.settings, settings)
        fixed = [change for key, change in changed.items() if key.startswith(model.fixed_settings)]
        require(not fixed, f"The run in {self.path} cannot continue with {'; '.join(fixed)}. {_NEW_RUN}")
        free = (*_FREE, *(f"model.{name}" for name in model.free))
        doubtful = [change for key, change in changed.items() if not key.startswith(free)]
        require(
            self.is_named or not doubtful,
            f"{self.path} belongs to a run with other settings ({'; '.join(doubtful)}). {_NEW_RUN}"
            + ("" if student else f" To continue it with these, add --ckpt_path {self.path}."),
        )
        return list(changed.values())

    @property
    def step(self) -> int:
        return self.weights.description.step

    def check_origin(self, start: Weights | None) -> None:
        """A folder's run continues unasked only if it began with the weights that this command begins with."""
        require(
            self.is_named or self.weights.description.origin == (start and start.fingerprint),
            f"{self.path} belongs to a run that started from other weights. {_NEW_RUN}",
        )

    def check_data(self, digest: str) -> None:
        require(
            digest == self.weights.description.data_digest,
            f"The training data has changed since {self.path} was saved, so that run cannot continue. {_NEW_RUN} "
            f"Add --weights {self.path} to start it from these weights.",
        )


def find_resume(folder: Path, named: Weights | None) -> Resume | None:
    """What a run in `folder` continues from, given any `--ckpt_path` as `named`."""
    saved = folder / checkpoints.FOLDER
    latest = checkpoints.latest(saved)
    if named:
        path = locate(named.name)
        require(path.is_file() and named.self_described, f"{named.name} holds no run to continue. Use --weights.")
        if latest is None:
            return Resume(path, named, is_named=True)
        if path.parent.resolve() == saved.resolve():
            newer = None if path.name == checkpoints.LAST else checkpoints.newest_whole(saved, named.description.step)
            require(newer is None, f"Continuing from {path} here would overwrite {newer}. {_NEW_RUN}")
            return Resume(path, named, is_named=True)
    return Resume(latest, load_weights(latest), is_named=False) if latest else None
