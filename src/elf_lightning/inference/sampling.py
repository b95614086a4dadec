"""From requests to samples: their candidates, their random streams, and the passes that they take."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from elf_lightning.core.answers import AnswerRule, majority
from elf_lightning.core.consensus import consensus
from elf_lightning.core.family import Family
from elf_lightning.core.network import TokenNetwork
from elf_lightning.core.passes import counting_passes
from elf_lightning.core.randomness import Purpose, row_rng
from elf_lightning.core.sampling import BaseSampler, Extras
from elf_lightning.data.layout import Layout
from elf_lightning.inference.healing import Healer
from elf_lightning.inference.requests import Request, RequestRows
from elf_lightning.tokenizer import Tokenizer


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
    """

    index: int
    text: str
    tokens: list[int]
    source_cut: bool = False
    trajectory: list[str] | None = None
    passes: float = 0
    candidates: list[str] | None = None


@dataclass(frozen=True)
class Writer:
    """Writes with one sampler and one seed, at most `rows` rows at a time."""

    family: Family
    network: TokenNetwork
    tokenizer: Tokenizer
    layout: Layout
    healer: Healer | None
    sampler: BaseSampler
    seed: int
    rows: int
    answer: AnswerRule | None = None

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
        return replace(chosen, passes=sum(sample.passes for sample in candidates), candidates=texts)

    @torch.no_grad()
    def draw(self, draws: list[tuple[int, int, Request]], extras: Extras) -> list[Sample]:
        """One sample for each (number, candidate, request). The first candidate is the sample without candidates."""
        sampler, seed, indices = self.sampler, self.seed, [index for index, _, _ in draws]
        requests = [request.for_sample(seed, index) for index, _, request in draws]
        healing_passes = [0.0] * len(draws)
        if self.healer and any(request.prompt for request in requests):
            rngs = [row_rng(Purpose.PROMPTS, seed, index, k) for index, k, _ in draws]
            requests, healing_passes = self.healer.heal(requests, sampler, rngs)

        rows = RequestRows(requests, indices, self.tokenizer, self.layout)
        rngs = [row_rng(Purpose.SAMPLING, seed, index, *([k] if k else [])) for index, k, _ in draws]
        with counting_passes(self.network, len(draws)) as counter:
            *steps, last = self.family.sample_with(self.network, rows.batch, sampler, rngs, extras)
        tokens, passes, paths = last.tolist(), counter.passes(), [rows.texts(step.tolist()) for step in steps]
        if not any(passes) and hasattr(sampler, "passes"):  # it works on the network's parts, and states its count
            passes = [sampler.passes(*rows.written_and_room(i, row)) for i, row in enumerate(tokens)]

        samples = []
        for i, (index, request, text) in enumerate(zip(indices, requests, rows.texts(tokens), strict=True)):
            is_cut, trajectory = len(request.source) > self.layout.source_length, [path[i] for path in paths] or None
            samples.append(Sample(index, text, tokens[i], is_cut, trajectory, healing_passes[i] + passes[i]))
        return samples
