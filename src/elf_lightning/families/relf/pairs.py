"""What reflow trains on: noises, and the tokens that the teacher makes of them.

A pair is made when a step first needs it, and its noise follows from its number. Making them is most of a round's work,
so the tokens are kept in the round's folder, where a resume finds them.
"""

import hashlib
import time
from collections.abc import Callable
from dataclasses import replace
from uuid import uuid4

import numpy as np
import torch
from torch import Tensor

from elf_lightning.core.batch import Batch
from elf_lightning.core.family import CacheFilling
from elf_lightning.core.randomness import Purpose, row_rng
from elf_lightning.core.ranks import rank_and_count
from elf_lightning.core.rounds import RoundData
from elf_lightning.core.sampling import Extras
from elf_lightning.data.order import epoch_order
from elf_lightning.families.relf.network import ReLFNetwork
from elf_lightning.families.relf.sampler import ReLFSampler, noise_of, write


class TeacherPairs:
    """`count` pairs, taken in turn. Each has the source or the prompt of one training row.

    `prompted` gives rows their prompts, and `recipe` is all else that decides the tokens.
    """

    def __init__(
        self,
        teacher: ReLFNetwork,
        steps: int,
        count: int,
        data: RoundData,
        prompted: Callable[[Batch, int], Batch],
        recipe: object,
    ) -> None:
        self.teacher, self.count, self.data, self.prompted = teacher, count, data, prompted
        self.sampler = ReLFSampler(steps, gamma=0.0, guidance=1.0)
        key = hashlib.sha256(repr((recipe, steps, data.rows.digest, data.rows.layout, data.seed)).encode())
        for tensor in teacher.state_dict().values():
            key.update(tensor.numpy().data)
        self.folder, self.writer = data.folder / "pairs" / key.hexdigest()[:16], uuid4().hex
        self.record = np.dtype([("number", "<i8"), ("tokens", "<i4", data.rows.layout.length)])
        self.tokens: dict[int, np.ndarray] = {}
        self.seconds = 0.0

    def __call__(self, slots: Tensor) -> tuple[Batch, Tensor]:
        """The rows of these slots with the teacher's tokens, and their (B, L, D) noise."""
        rows, seed, numbers = self.data.rows, self.data.seed, (slots % self.count).tolist()
        given = self.prompted(
            rows.batch(epoch_order(len(rows), seed, 0).take(numbers, mode="wrap"), slots.numpy()), seed
        )
        noise = noise_of([row_rng(Purpose.REFLOW, seed, number) for number in numbers], given, self.teacher)()
        if not self.tokens:
            self._read()
        if missing := [place for place, number in enumerate(numbers) if number not in self.tokens]:
            self._make([numbers[place] for place in missing], given[torch.tensor(missing)], noise[missing])
        tokens = torch.from_numpy(np.stack([self.tokens[number] for number in numbers]).astype(np.int64))
        return replace(given, tokens=tokens, in_loss=~given.is_source), noise

    @torch.no_grad()
    def _make(self, numbers: list[int], given: Batch, noise: Tensor) -> None:
        started = time.perf_counter()
        classes = write(self.teacher, given, self.sampler, lambda: noise, Extras())
        records = np.empty(len(numbers), self.record)
        records["number"], records["tokens"] = numbers, self.teacher.finished_rows(given, classes).cpu().numpy()
        self.tokens.update(zip(numbers, records["tokens"], strict=True))
        # Each process appends to a file of its own, which is safe on any file system.
        self.folder.mkdir(parents=True, exist_ok=True)
        with (self.folder / f"{rank_and_count()[0]}-{self.writer}.bin").open("ab") as file:
            file.write(records.tobytes())
        self.seconds += time.perf_counter() - started

    def _read(self) -> None:
        """This rank's files come last: another's may hold the same pair, from a batch that rounded otherwise."""
        prefix = f"{rank_and_count()[0]}-"
        for path in sorted(self.folder.glob("*.bin"), key=lambda path: path.name.startswith(prefix)):
            if whole := path.stat().st_size // self.record.itemsize:  # a kill may have cut the last one short
                records = np.memmap(path, self.record, "r", shape=whole).view(np.ndarray)
                self.tokens.update(zip(records["number"].tolist(), records["tokens"], strict=True))

    def filling(self) -> CacheFilling:
        gigabytes = self.count * self.record.itemsize / 1e9
        return CacheFilling(
            self.seconds, len(self.tokens) / self.count, gigabytes, follows_rows=False, of_one_round=True
        )

    def flops(self) -> float:
        """The operations that make them all."""
        teacher, length = self.teacher, self.data.rows.layout.length
        matrices = (w for name, w in teacher.blocks.named_parameters() if w.dim() == 2 and "modulation" not in name)
        of_blocks = sum(matrix.numel() for matrix in matrices)
        attention = 2 * length * teacher.width * len(teacher.blocks)
        per_position = of_blocks + attention + teacher.unembedding.weight.numel() + 2 * teacher.table.numel()
        return 2.0 * per_position * length * self.sampler.steps * self.count
