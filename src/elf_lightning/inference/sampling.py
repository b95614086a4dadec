"""From requests to samples: their candidates, their random streams, and the passes that they take."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from elf_lightning.core.answers import AnswerRule, majority
from elf_lightning.core.consensus import consensus
from elf_lightning.core.family import Family
from elf_lightning.core.network import TokenNetwork
from elf_lightning.core.passes import counting_passes
from elf_lightning.core.randomness import Purpose, row_rng
from elf_lightning.core.sampling import BaseSampler, Extras
from elf_lightning.core.watching import watching
from elf_lightning.data.layout import Layout
from elf_lightning.inference.healing import Healer
from elf_lightning.inference.requests import Request, RequestRows
from elf_lightning.inference.trajectories import Trajectory
from elf_lightning.tokenizer import Tokenizer

# Under `max_tokens`, given texts whose lengths round up to the same multiple of this share their passes.
_LENGTH_STEP = 8
# A network that sees its whole row loses its bearings in a very short one, and begins in mid-sentence.
_SHORTEST_ROW = 32


@dataclass(frozen=True)
class Sample:
    """One generated text.

    Attributes:
        index: Its number, which with the seed fixes its noise.
        text: The text up to the first EOS, with any prompt.
        tokens: The decoded token at every position of the row.
        source_cut: Whether its source was longer than the model takes.
        trajectory: The decoded prediction after each step, where that was asked for.
        passes: The network passes that it took, with those of its other candidates.
        candidates: The texts that it was chosen among, where there were several.
        steps: With `trajectory`, each step token by token.
        seconds: Its share of its batch's time, without the time for showing the steps.
    """

    index: int
    text: str
    tokens: list[int]
    source_cut: bool = False
    trajectory: list[str] | None = None
    passes: float = 0
    candidates: list[str] | None = None
    steps: Trajectory | None = field(default=None, compare=False, repr=False)
    seconds: float = field(default=0, compare=False)


@dataclass(frozen=True)
class Writer:
    """Writes with one sampler and one seed, at most `rows` rows at a time. See `Pipeline.stream`."""

    family: Family
    network: TokenNetwork
    tokenizer: Tokenizer
    layout: Layout
    healer: Healer | None
    sampler: BaseSampler
    seed: int
    rows: int
    answer: AnswerRule | None = None
    max_tokens: int | None = None
    trajectory: bool = False
    watch: Callable[[Trajectory], object] | None = None

    def samples(self, indices: Sequence[int], requests: list[Request], extras: Extras) -> list[Sample]:
        """For each request, the candidate that agrees best with its others."""
        count = self.sampler.candidates
        draws = [(index, k, request) for index, request in zip(indices, requests, strict=True) for k in range(count)]
        parts = (draws[start : start + self.rows] for start in range(0, len(draws), self.rows))
        drawn = [sample for part in parts for sample in self.draw(part, extras)]
        return drawn if count == 1 else [self._choose(drawn[i : i + count]) for i in range(0, len(drawn), count)]

    def _choose(self, candidates: list[Sample]) -> Sample:
        texts = [sample.text for sample in candidates]
        chosen = candidates[majority(texts, self.answer) if self.answer else consensus(texts)]
        passes, seconds = sum(sample.passes for sample in candidates), sum(sample.seconds for sample in candidates)
        return replace(chosen, passes=passes, candidates=texts, seconds=seconds)

    @torch.no_grad()
    def draw(self, draws: list[tuple[int, int, Request]], extras: Extras) -> list[Sample]:
        """One sample for each (number, candidate, request). The first candidate is the sample without candidates."""
        draws = [(index, k, request.for_sample(self.seed, index)) for index, k, request in draws]
        lengths, samples = [self._row_length(request, extras) for _, _, request in draws], dict[int, Sample]()
        for length in dict.fromkeys(lengths):
            places = [i for i, other in enumerate(lengths) if other == length]
            samples.update(zip(places, self._draw([draws[i] for i in places], length, extras), strict=True))
        return [samples[i] for i in range(len(draws))]

    def _row_length(self, request: Request, extras: Extras) -> int:
        """It follows from the request alone, since a sample may depend on it and must not depend on its batch."""
        if not (self.max_tokens and self.network.takes_shorter_rows) or request.draft or extras.noise is not None:
            return self.layout.length
        given = -(-request.given_length(self.layout) // _LENGTH_STEP) * _LENGTH_STEP
        return min(self.layout.length, max(given + self.max_tokens, _SHORTEST_ROW if self.family.fills_gaps else 2))

    def _whole_row(self, row: list[int], typed: Request) -> list[int]:
        """The row filled to its full length, and ended after `max_tokens` and between two characters."""
        start = typed.given_length(self.layout)
        end = start + (self.max_tokens or len(row))
        while start < end < len(row) and row[end] >= 0 and not self.tokenizer.starts_character(row[end]):
            end -= 1
        return row[:end] + [self.tokenizer.special.eos] * (self.layout.length - len(row[:end]))

    def _draw(self, draws: list[tuple[int, int, Request]], length: int, extras: Extras) -> list[Sample]:
        sampler, seed, indices = self.sampler, self.seed, [index for index, _, _ in draws]
        requests = typed = [request for _, _, request in draws]
        began, healing_passes = time.perf_counter(), [0.0] * len(draws)
        if self.healer and any(request.prompt for request in requests):
            rngs = [row_rng(Purpose.PROMPTS, seed, index, k) for index, k, _ in draws]
            requests, healing_passes = self.healer.heal(requests, sampler, rngs)
        paths = [
            Trajectory(index, healed, _grown(before, healed), self.tokenizer, self.layout)
            for index, before, healed in zip(indices, typed, requests, strict=True)
        ]

        def record(tokens: Callable[[], Tensor], rows: Tensor | None) -> None:
            nonlocal began
            every_row = torch.arange(len(draws), device=self.network.device)
            stepped = (every_row if rows is None else every_row[rows]).tolist()
            paused = time.perf_counter()  # the line above has waited for the device
            with counting_passes(self.network, len(draws)):  # apart, since the sample does not need these
                state = tokens().tolist()
            for i in stepped:
                paths[i].rows.append(np.array(self._whole_row(state[i], typed[i]), np.int32))
                if self.watch and draws[i][1] == 0:
                    self.watch(paths[i])
            began += time.perf_counter() - paused

        rows = RequestRows(requests, indices, self.tokenizer, self.layout)
        rngs = [row_rng(Purpose.SAMPLING, seed, index, *([k] if k else [])) for index, k, _ in draws]
        with counting_passes(self.network, len(draws)) as counter, watching(record if self.trajectory else None):
            last = self.family.sample_with(self.network, rows.batch.shortened(length), sampler, rngs, extras)
        tokens = [self._whole_row(row, request) for row, request in zip(last.tolist(), typed, strict=True)]
        passes, seconds = counter.passes(), (time.perf_counter() - began) / len(draws)
        if not any(passes) and hasattr(sampler, "passes"):  # it works on the network's parts, and states its count
            passes = [sampler.passes(*rows.written_and_room(i, row)) for i, row in enumerate(tokens)]

        samples = []
        for i, (path, text) in enumerate(zip(paths, rows.texts(tokens), strict=True)):
            is_cut = len(path.request.source) > self.layout.source_length
            sample = Sample(path.index, text, tokens[i], is_cut, None, healing_passes[i] + passes[i], seconds=seconds)
            if self.trajectory:
                path.rows[-1:] = [np.array(tokens[i], np.int32)]  # the last step is the sample, whatever was shown
                sample = replace(sample, trajectory=[path.text(step) for step in range(len(path))], steps=path)
            samples.append(sample)
        return samples


def _grown(typed: Request, healed: Request) -> str:
    return healed.prompt.texts[-1].removeprefix(typed.prompt.texts[-1]) if typed.prompt and healed.prompt else ""
