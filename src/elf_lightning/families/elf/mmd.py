"""MMD post-training (arXiv:2610.06648), and its second stage."""

import math
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch

from elf_lightning.core.batch import Batch
from elf_lightning.core.losses import Losses
from elf_lightning.core.randomness import Purpose, row_rng
from elf_lightning.core.rounds import Round, RoundData, Rounds
from elf_lightning.families.common.embedding_cache import Prompts
from elf_lightning.families.elf.groups import Groups
from elf_lightning.flow import Objective, Sampler
from elf_lightning.flow.refinement import FeatureMatching, RefinementDistillation, features_of
from elf_lightning.networks import Network
from elf_lightning.networks.guides import hidden_after
from elf_lightning.runtime.errors import require, require_at_least, require_positive, require_within

#: The published length of each stage, and its schedule.
_STEPS, _SCHEDULE = {"mmd": 10_000, "ird": 5_500}, {"lr": 5e-5, "warmup_steps": 100}
_POSITIONS_FOR_BANDWIDTH = 2048


@dataclass(frozen=True)
class MMD(Rounds[Any, Network]):
    """Trains until samples look real in the teacher's features. Then IRD distils several passes into the first.

    The defaults are those published for OpenWebText. So are the length, rate and warm-up, where they are unset.

    Args:
        group_size: Samples whose features are compared as one set. Unset, it is 2, and for pairs up to 32.
        bandwidth: Of the kernel. Unset, it is the median distance between the teacher's features of real rows.
        feature_block: The block, counted from 0, whose output they are. Unset, it is 5 or a shallow network's middle.
        first_pass_share: Share of the steps that train the first pass.
        most_passes: The other steps train the pass that follows between 1 and this many.
        training_guidance: ω in training. Unset, it is drawn as in ELF's.
        ird_passes: The teacher's passes that the second stage distils. With 0 there is no second stage.
        ird_max_steps: Its length. Unset, it is `max_steps`.
        steps: Of the students' default sampler.
        guidance: The same.
        fresh_noise: Whether that sampler draws new noise for each pass.
    """

    learns_from_last_student: ClassVar[bool] = True
    teacher_samples_alike: ClassVar[bool] = False
    steps_per_cycle: ClassVar[int] = 4

    group_size: int | None = None
    bandwidth: float | None = None
    feature_block: int | None = None
    first_pass_share: float = 0.25
    most_passes: int = 3
    training_guidance: float | None = None
    ird_passes: int = 8
    ird_max_steps: int | None = None
    steps: int = 8
    guidance: float = 3.0
    fresh_noise: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(2, group_size=self.group_size)
        require_at_least(1, steps=self.steps, ird_max_steps=self.ird_max_steps)
        require_at_least(0, guidance=self.guidance, training_guidance=self.training_guidance)
        require_within(0, 1, first_pass_share=self.first_pass_share)
        require_within(1, 1024, most_passes=self.most_passes)
        require_within(0, 1024, ird_passes=self.ird_passes)
        require_positive(bandwidth=self.bandwidth)

    def paper_system(self, teacher: str, round: Round, family: Any) -> str | None:
        return teacher + ("+MMD" if round.name == "mmd" else "+MMD+IRD")

    def plan(self, family: Any) -> list[Round]:
        require_within(0, family.architecture.depth - 1, feature_block=self.feature_block)
        sampler = Sampler(self.steps, guidance=self.guidance, rule="refine_fresh" if self.fresh_noise else "refine")
        samples = {"class_path": "Sampler"} | {k: value for k, value in asdict(sampler).items() if k != "candidates"}
        of_mmd = ("bandwidth", "feature_block", "first_pass_share", "most_passes")

        def stage(name: str, length: int | None, *recorded: str) -> Round:
            record = {key: getattr(self, key) for key in ("group_size", "training_guidance", *recorded)}
            # With the published EMA, the result of a shorter run would be mostly its teacher.
            average = {"ema": {"warmup": True}} if length and length < _STEPS[name] else {}
            settings = {"sampler": samples, "trainer": {"max_steps": length or _STEPS[name]}} | average
            return Round(self.steps, record, settings, name=name, defaults=_SCHEDULE)

        second = [stage("ird", self.ird_max_steps or self.max_steps, "ird_passes")] if self.ird_passes else []
        return [stage("mmd", self.max_steps, *of_mmd), *second]

    def adapt(self, family: Any, student: Network, seed: int) -> None:
        student.get_submodule("objective").requires_grad_(False)  # the weights of a loss that is not used here

    def prepare(self, family: Any, teacher: Network, round: Round, data: RoundData) -> None:
        family.groups = Groups(data, Prompts(family.prompt_share, data.seed), self.group_size)
        if round.name == "mmd" and self.bandwidth is None:
            round.measured["bandwidth"] = self._median_distance(family, teacher, data)

    def losses(
        self, family: Any, student: Network, teacher: Network, round: Round, batch: Batch, seed: int, step: int
    ) -> Losses:
        passes = self.passes_at(int(batch.slot[0]) // family.groups.data.batch_size, seed)
        batch, roles = family.groups(batch.slot)
        objective: Objective
        if round.name == "mmd":
            hidden = partial(hidden_after, teacher, self._block(teacher))
            bandwidth = self.bandwidth or round.measured["bandwidth"]
            objective = FeatureMatching(family.objective, roles, passes, self.training_guidance, hidden, bandwidth)
        else:
            objective = RefinementDistillation(
                family.objective, roles, self.ird_passes, self.training_guidance, teacher
            )
        return family.losses_of(objective, student, batch, seed, training=True)

    def passes_at(self, step: int, seed: int) -> int:
        """K, for all rows of a step. The draws of a cycle are stratified, so that all cycles cost about the same."""
        cycle, place = divmod(step, self.steps_per_cycle)
        rng = row_rng(Purpose.TIMES, seed, cycle)
        uniform = rng.permutation(np.arange(self.steps_per_cycle) + rng.random())[place] / self.steps_per_cycle
        if uniform < self.first_pass_share:
            return 0
        return 1 + int((uniform - self.first_pass_share) / (1 - self.first_pass_share) * self.most_passes)

    def _block(self, teacher: Network) -> int:
        return min(5, (len(teacher.blocks) - 1) // 2) if self.feature_block is None else self.feature_block

    @torch.no_grad()
    def _median_distance(self, family: Any, teacher: Network, data: RoundData) -> float:
        """To three digits, so that stating it as `bandwidth` repeats the run."""
        count = min(len(data.rows), max(2, math.ceil(_POSITIONS_FOR_BANDWIDTH / data.rows.layout.length)))
        batch = data.rows.batch(np.linspace(0, len(data.rows) - 1, count).astype(np.int64))
        draws = Objective().draw(batch, 0, teacher.embedding_width, teacher.device)
        omega = self.training_guidance
        guidance = draws.guidance if omega is None else torch.full_like(draws.guidance, omega)
        hidden, x = partial(hidden_after, teacher, self._block(teacher)), family.embedder(teacher, batch)
        features = features_of(hidden, x, draws.noise, batch.is_source, guidance)[~batch.is_source]
        features = features[:: max(1, len(features) // _POSITIONS_FOR_BANDWIDTH)]
        median = torch.pdist(features).median().item()
        require(0 < median < math.inf, "The teacher's features give no bandwidth. Set distill.bandwidth.")
        return float(f"{median:.3g}")
