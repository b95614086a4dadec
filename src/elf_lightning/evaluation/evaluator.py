"""Sampling and scoring a sweep, shared between the ranks."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import distributed
from tqdm import tqdm

from elf_lightning.atomic import write_text
from elf_lightning.data import grammar
from elf_lightning.data.lines import json_line
from elf_lightning.data.order import share
from elf_lightning.errors import ElfError, first_line
from elf_lightning.evaluation import scores
from elf_lightning.evaluation.judge import Judge, TextScore
from elf_lightning.evaluation.scores import Figures
from elf_lightning.flow import Sampler
from elf_lightning.pipeline import Pipeline

Record = dict[str, Any]


def together(work: Callable[[], Any]) -> list[Any]:
    """Every rank's result of `work`. If it fails on any rank it fails on all, so that none is left waiting."""
    result, failure, cause = None, None, None
    try:
        result = work()
    except Exception as error:
        failure, cause = first_line(error) if isinstance(error, ElfError) else f"{type(error).__name__}: {first_line(error)}", error
    outcomes: list[Any] = [(result, failure)]
    if distributed.is_initialized():
        outcomes = [None] * distributed.get_world_size()
        distributed.all_gather_object(outcomes, (result, failure))
    if failure := next((failure for _, failure in outcomes if failure), None):
        raise ElfError(failure) from cause
    return [result for result, _ in outcomes]


@dataclass
class Evaluator:
    """Scores `count` samples for a sampler. Each rank makes and judges its own share, and all get the figures.

    Attributes:
        pairs: The [source, reference] of each sample, for a model that takes sources.
        check: Called between batches. It may raise to give the evaluation up.
    """

    pipeline: Pipeline
    count: int
    pairs: list[list[str]] | None
    judge: Judge | None
    quality: str
    batch_size: int | None
    rank: int
    ranks: int
    progress: tqdm
    check: Callable[[], None]

    def real(self, texts: list[str]) -> Figures:
        """The figures of real text."""
        own = [texts[i] for i in share(len(texts), self.rank, self.ranks)]
        return self._figures(texts, [score for part in together(lambda: self._judge(own)) for score in part])

    def run(self, sampler: Sampler, seed: int, file: Path) -> tuple[Figures, list[Record]]:
        """Sample, write the samples to `file`, and return their figures and records."""
        unfinished = file.with_suffix(f".rank{self.rank}.partial")
        parts = together(lambda: self._sample(sampler, seed, unfinished))
        records = [record for own, _, _ in parts for record in own]
        texts = [record["generated"] for record in records]

        def finish() -> Figures:
            figures = {}
            if self.rank == 0:
                write_text(file, "".join(map(json_line, records)))
                figures = self._figures(texts, [score for _, own, _ in parts for score in own])
                if self.pairs:
                    figures |= scores.against_references(texts, [reference for _, reference in self.pairs])
            return figures

        figures = together(finish)[0]
        unfinished.unlink(missing_ok=True)
        seconds = sum(own for _, _, own in parts) / self.count
        return figures | {"passes": sampler.passes, "seconds_per_sample": seconds}, records

    def _sample(self, sampler: Sampler, seed: int, unfinished: Path) -> tuple[list[Record], list[TextScore | None], float]:
        indices = share(self.count, self.rank, self.ranks)
        sources = [self.pairs[i][0] for i in indices] if self.pairs else None
        records: list[Record] = []
        unfinished.parent.mkdir(parents=True, exist_ok=True)
        started = time.perf_counter()
        with unfinished.open("w", encoding="utf-8") as file:
            for batch in self.pipeline.stream(indices, sources, sampler, seed, self.batch_size):
                for sample in batch:
                    pair = zip(("source", "reference"), self.pairs[sample.index], strict=True) if self.pairs else ()
                    records.append({"id": sample.index, "generated": sample.text, **dict(pair)})
                    file.write(json_line(records[-1]))
                file.flush()
                self.progress.update(len(batch))
                self.check()
        seconds = time.perf_counter() - started
        return records, self._judge([record["generated"] for record in records]), seconds

    def _judge(self, texts: list[str]) -> list[TextScore | None]:
        return self.judge.score(texts, self.pipeline.network.device) if self.judge else []

    def _figures(self, texts: list[str], judged: list[TextScore | None]) -> Figures:
        valid = {"valid": sum(map(grammar.is_valid, texts)) / len(texts)} if self.quality == "valid" else {}
        return scores.judged(judged) | valid | scores.variety(texts)
