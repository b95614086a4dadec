"""The settings of `elf distill`."""

from dataclasses import dataclass, field

from elf_lightning.errors import require, require_at_least, require_positive
from elf_lightning.evaluation.sweep import Sweep
from elf_lightning.settings import Settings, merge


@dataclass(frozen=True)
class Rounds:
    """The rounds of `elf distill`. The defaults are the paper's.

    Args:
        rounds: The students' step counts, in the order they are trained.
        teacher_steps: The teacher's steps over the whole path. Every round's count must divide it.
        max_epochs: Length of a round.
        max_steps: Length of a round in optimizer steps. Where both are set, the shorter counts.
        lr: Peak learning rate. Unset, it is the experiment's.
        warmup_epochs: Warm-up of each round.
        warmup_steps: The same in steps. Where set, it replaces `warmup_epochs`.
        decay_share: The last share of each round, over which the rate falls to zero.
        gamma: The students' default sampler. Unset, it is the experiment's.
        guidance: The same.
        sweep: The samplers of the few-step report.
        num_samples: Samples for each of them. Unset, it is `evaluation.num_samples`.
        use_judge: Score the report with `evaluation.judge`, if there is one.
    """

    rounds: list[int] = field(default_factory=lambda: [16, 8, 4, 2, 1])
    teacher_steps: int = 64
    max_epochs: int | None = 1
    max_steps: int | None = None
    lr: float | None = None
    warmup_epochs: float = 0.1
    warmup_steps: int | None = None
    decay_share: float = 0.0
    gamma: float | None = None
    guidance: float | None = None
    sweep: Sweep = field(default_factory=lambda: {"steps": [1, 2, 4, 8, 16, 32]})
    num_samples: int | None = None
    use_judge: bool = True

    def __post_init__(self) -> None:
        require(
            self.rounds and len(set(self.rounds)) == len(self.rounds), "distill.rounds needs different step counts."
        )
        require_at_least(1, rounds=min(self.rounds), teacher_steps=self.teacher_steps)
        require_positive(max_epochs=self.max_epochs, max_steps=self.max_steps, lr=self.lr)
        for steps in self.rounds:
            require(
                self.teacher_steps % steps == 0,
                f"A round of {steps} steps does not divide distill.teacher_steps ({self.teacher_steps}).",
            )

    def settings_for(self, steps: int, experiment: Settings) -> Settings:
        """The experiment as the round of this many steps trains, samples and stores it."""
        optimizer = experiment["model"]["optimizer"]
        if self.lr is not None:
            scaled = {"adam_lr": optimizer["adam_lr"] * self.lr / optimizer["lr"]} if optimizer.get("adam_lr") else {}
            optimizer = optimizer | scaled | {"lr": self.lr}
        schedule = {name: getattr(self, name) for name in ("warmup_epochs", "warmup_steps", "decay_share")}
        sampler = {"steps": steps, "gamma": self.gamma, "guidance": self.guidance}
        evaluation: Settings = {"sweep": self.sweep, "every_n_steps": None, "paper_system": None}
        if experiment["evaluation"]["paper_system"] and steps == 1:
            evaluation["paper_system"] = experiment["evaluation"]["paper_system"].removesuffix("+PD") + "+PD"
        evaluation |= {} if self.num_samples is None else {"num_samples": self.num_samples}
        evaluation |= {} if self.use_judge else {"judge": None}
        changes = {
            "trainer": {"max_epochs": self.max_epochs, "max_steps": self.max_steps or -1},
            "model": {"optimizer": optimizer, "schedule": schedule},
            "sampler": {name: value for name, value in sampler.items() if value is not None},
            "evaluation": evaluation,
            "first_stage": None,
        }
        return merge(experiment, changes)
