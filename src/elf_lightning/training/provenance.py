"""What a run records of itself: its settings, where it came from, and what it has cost."""

from dataclasses import dataclass, field, replace

from elf_lightning import __version__
from elf_lightning.settings.command import Command
from elf_lightning.settings.mappings import Settings
from elf_lightning.weights.description import Description
from elf_lightning.weights.fingerprint import lineage_of
from elf_lightning.weights.model import Weights

_COSTS = ("tokens", "operations")


@dataclass
class Provenance:
    """Completes the `Description` of a model.

    Attributes:
        settings: Those of the experiment, where the model was made from one. They hold over what objects say.
        sections: A callback's own settings, where no experiment states them.
        stored: The description of the weights that were loaded, for as long as they are not trained further.
    """

    settings: Settings = field(default_factory=dict)
    sections: Settings = field(default_factory=dict)
    stored: Description | None = None
    student: Settings | None = None
    origin: str | None = None
    lineage: str | None = None
    command: Command = field(default_factory=Command)
    earlier_cost: dict[str, float] = field(default_factory=lambda: {f"earlier_{name}": 0 for name in _COSTS})

    def start_from(self, weights: Weights) -> None:
        """A new run begins with these weights."""
        cost, self.origin, self.stored = weights.description.cost, weights.fingerprint, weights.description
        self.lineage = lineage_of(weights.description) or weights.fingerprint[:16]
        known = [name for name in _COSTS if name in cost and f"earlier_{name}" in cost]
        self.earlier_cost = {f"earlier_{name}": cost[name] + cost[f"earlier_{name}"] for name in known}

    def continue_from(self, weights: Weights, in_a_new_folder: bool = False) -> None:
        """The run of these weights goes on."""
        self.stored = description = weights.description
        self.origin = weights.fingerprint if in_a_new_folder else description.origin
        self.lineage = description.lineage
        self.earlier_cost = {name: value for name, value in description.cost.items() if name not in _COSTS}

    def of_stored(self) -> Description:
        assert self.stored is not None
        return replace(self.stored, settings=self.settings or self.stored.settings, release=__version__)

    def completed(self, known: Description) -> Description:
        """`known` is what the training objects know."""
        return replace(
            known,
            settings=self.settings or known.settings | self.sections,
            cost=known.cost | self.earlier_cost,
            student=self.student,
            origin=self.origin,
            lineage=self.lineage,
            command=self.command,
        )
