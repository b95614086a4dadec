"""The interface of a distillation method: its rounds, and the loss of a student in each."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, TypeVar

from elf_lightning.core.batch import Batch
from elf_lightning.core.losses import Losses
from elf_lightning.core.sampling import BaseSampler
from elf_lightning.runtime.errors import require_positive
from elf_lightning.tokenizer import Tokenizer

if TYPE_CHECKING:
    from elf_lightning.data.rows import Rows

FamilyT = TypeVar("FamilyT")
NetworkT = TypeVar("NetworkT")


@dataclass(frozen=True)
class Round:
    """One student.

    Attributes:
        steps: The sampling steps that it is trained for. They name its folder, unless it has a `name`.
            With 0, it samples as its teacher does.
        record: What else defines the round. The student stores it, and a resume may not change it.
        settings: What differs from the experiment in this round, such as the student's default `sampler`.
        original_share: Above 0, the round's result is no EMA. It is this share of the first teacher's weights, and the
            rest of the student's raw ones.
        defaults: Values for those of the method's length and schedule that are unset.
        measured: What `Rounds.prepare` has measured. The student stores it.
    """

    steps: int
    record: dict[str, Any] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    original_share: float = 0.0
    name: str = ""
    defaults: dict[str, Any] = field(default_factory=dict)
    measured: dict[str, float] = field(default_factory=dict)


class RoundData(NamedTuple):
    """What a round trains on, and the round's own folder."""

    rows: "Rows"
    batch_size: int
    seed: int
    folder: Path


@dataclass(frozen=True)
class Rounds(ABC, Generic[FamilyT, NetworkT]):
    """The `distill:` section. A family's subclass adds its own settings and its loss.

    Args:
        max_epochs: Length of a round.
        max_steps: Length of a round in optimizer steps. Where both are set, the shorter counts.
        lr: Peak learning rate. Unset, it is the experiment's.
        warmup_epochs: Warm-up of each round.
        warmup_steps: The same in steps. Where set, it replaces `warmup_epochs`.
        decay_share: The last share of each round, over which the rate falls to zero.
        sweep: The samplers of the few-step report.
        num_samples: Samples for each of them. Unset, it is `evaluation.num_samples`.
        use_judge: Score the report with `evaluation.judge`, if there is one.
    """

    #: The teacher of a round is the student before it. Otherwise it is the first teacher in every round.
    learns_from_last_student: ClassVar[bool] = False
    #: A round goes on with the raw weights, the EMA and the optimizer's moments of the one before. Otherwise it starts
    #: afresh from that one's EMA.
    carries_optimizer: ClassVar[bool] = False
    #: What the paper appends to a system's name for its last student.
    paper_suffix: ClassVar[str] = ""
    #: The teacher is scored with the first student's sampler. Otherwise it is scored with its own.
    teacher_samples_alike: ClassVar[bool] = True
    #: Where the cost differs from row to row and from step to step: the steps after which it repeats.
    steps_per_cycle: ClassVar[int] = 0
    #: Of a family's usual method: the others, which `distill.class_path` may name.
    alternatives: ClassVar[tuple[type["Rounds"], ...]] = ()

    max_epochs: int | None = 1
    max_steps: int | None = None
    lr: float | None = None
    warmup_epochs: float = 0.1
    warmup_steps: int | None = None
    decay_share: float = 0.0
    sweep: dict[str, Any] | list[dict[str, Any]] = field(default_factory=lambda: {"steps": [1, 2, 4, 8, 16, 32]})
    num_samples: int | None = None
    use_judge: bool = True

    def __post_init__(self) -> None:
        require_positive(max_epochs=self.max_epochs, max_steps=self.max_steps, lr=self.lr)

    def paper_name(self, teacher: str) -> str:
        """What the paper calls the last student of this system."""
        return teacher.removesuffix(self.paper_suffix) + self.paper_suffix

    def paper_system(self, teacher: str, round: Round, family: FamilyT) -> str | None:
        """What the paper calls this round's student, if it has it."""
        return self.paper_name(teacher) if round.steps == type(self)().plan(family)[-1].steps else None

    @abstractmethod
    def plan(self, family: FamilyT) -> list[Round]:
        """The rounds, in the order that they are trained."""

    def adapt(self, family: FamilyT, student: NetworkT, seed: int) -> None:
        """Give the student any part that it lacks, and freeze those that are not trained."""

    def prepare(self, family: FamilyT, teacher: NetworkT, round: Round, data: RoundData) -> None:
        """Set up what a round needs, after `Family.prepare`. The teacher is not yet on its device."""

    def start(
        self,
        family: FamilyT,
        student: NetworkT,
        teacher: NetworkT,
        data: RoundData,
        tokenizer: Tokenizer,
        sampler: BaseSampler,
    ) -> None:
        """Work that all ranks do on their devices before a round's first step. It may fill the student's buffers."""

    @abstractmethod
    def losses(
        self, family: FamilyT, student: NetworkT, teacher: NetworkT, round: Round, batch: Batch, seed: int, step: int
    ) -> Losses:
        """As `Family.losses`. The teacher is frozen, and on the student's device."""
