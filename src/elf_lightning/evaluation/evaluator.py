"""Sampling and scoring a sweep, shared between the ranks."""

import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from torchmetrics import Metric
from tqdm import tqdm

from elf_lightning.core.ranks import gather_or_raise, rank_and_count, rank_slice
from elf_lightning.core.sampling import BaseSampler
from elf_lightning.data.reading import grammar
from elf_lightning.data.reading.lines import json_line
from elf_lightning.evaluation.examples import Examples
from elf_lightning.evaluation.metrics import scores
from elf_lightning.evaluation.metrics.judge import Judge
from elf_lightning.evaluation.metrics.real_text import RealTextReference
from elf_lightning.evaluation.metrics.references import against_references
from elf_lightning.evaluation.metrics.scores import Figures, TextScore
from elf_lightning.evaluation.reports.labels import label_among
from elf_lightning.evaluation.reports.report import Point
from elf_lightning.evaluation.reports.runs import REAL, samples_name
from elf_lightning.inference.pipeline import Pipeline
from elf_lightning.inference.templates import literal
from elf_lightning.layers.compilation import is_compiled
from elf_lightning.runtime.atomic import write_text

Record = dict[str, Any]


class SweepResult(NamedTuple):
    """The points, a few records of each by its label, and what the scorers say of their own settings."""

    points: list[Point]
    shown: dict[str, list[Record]]
    signatures: Figures


class RealText(NamedTuple):
    """The figures of held-out real text, if there is any, and for a text model what samples are held against."""

    figures: Figures
    reference: RealTextReference | None


class _Share(NamedTuple):
    records: list[Record]
    judged: list[TextScore | None]
    seconds: float
    passes: float


@dataclass
class Evaluator:
    """Each rank makes and judges its own share of the samples, and all get the figures.

    Attributes:
        check: Called between batches. It may raise to give the evaluation up.
    """

    pipeline: Pipeline
    examples: Examples
    judge: Judge | None
    quality: str
    metrics: dict[str, Metric]
    batch_size: int | None
    check: Callable[[], None]

    def __post_init__(self) -> None:
        self.rank, self.ranks = rank_and_count()
        self._has_graphs_to_build = is_compiled(self.pipeline.network)

    def real(self, copied: Callable[[Sequence[str]], float] | None) -> RealText:
        """`copied` gives the share of some texts that copy the training data."""
        texts = self.examples.real
        share = [texts[i] for i in rank_slice(len(texts), self.rank, self.ranks)]
        judged = [score for part in gather_or_raise(lambda: self._judge(share)) for score in part]
        if self.examples.pairs:
            return RealText(self._figures(texts, judged, None), None)
        reference = RealTextReference(texts, judged, self.examples.count, copied)
        return RealText(reference.figures | self._valid(texts) | self._continuations(texts) if texts else {}, reference)

    def sweep(self, samplers: list[BaseSampler], seeds: list[int], real: RealText, folder: Path) -> SweepResult:
        """Score every sampler with every seed, and write each one's samples to a file in `folder`."""
        result = SweepResult([], {}, {})
        if real.reference and self.examples.real:
            lines = "".join(json_line({"text": text}) for text in self.examples.real)
            gather_or_raise(lambda: write_text(folder / REAL, lines) if self.rank == 0 else None)
        total = len(rank_slice(self.examples.count, self.rank, self.ranks)) * len(samplers) * len(seeds)
        with tqdm(None, "Sampling", total, False, unit=" samples", delay=2, disable=True if self.rank else None) as bar:
            for sampler in samplers:
                name, runs = label_among(asdict(sampler), list(map(asdict, samplers))), []
                for seed in seeds:
                    file = folder / samples_name(name, seed, seeds)
                    figures, records = self._run(sampler, seed, real.reference, file, bar)
                    runs.append(figures)
                    result.shown.setdefault(name, records[:8])
                    result.signatures.update({key: text for key, text in figures.items() if isinstance(text, str)})
                result.points.append(Point.over_seeds(asdict(sampler), runs, real.figures))
        return result

    def _run(
        self, sampler: BaseSampler, seed: int, reference: RealTextReference | None, file: Path, bar: tqdm
    ) -> tuple[Figures, list[Record]]:
        unfinished = file.with_suffix(f".rank{self.rank}.partial")
        shares: list[_Share] = gather_or_raise(lambda: self._sample(sampler, seed, unfinished, bar))
        records = [record for part in shares for record in part.records]

        def finish() -> Figures:
            write_text(file, "".join(map(json_line, records)))
            texts = [record["generated"] for record in records]
            figures = self._figures(texts, [score for part in shares for score in part.judged], reference)
            return (
                figures
                | self._user_metrics(texts)
                | (against_references(texts, self.examples.real) if self.examples.pairs else {})
            )

        figures = gather_or_raise(lambda: finish() if self.rank == 0 else None)[0]
        unfinished.unlink(missing_ok=True)
        seconds = sum(part.seconds for part in shares) / len(records)
        figures |= self._continuations([record["generated"] for record in records])
        passes = sum(part.passes for part in shares) / len(records)
        return figures | {"passes": passes, "seconds_per_sample": seconds}, records

    def _sample(self, sampler: BaseSampler, seed: int, unfinished: Path, bar: tqdm) -> _Share:
        examples, passes = self.examples, 0.0
        indices, sources = rank_slice(examples.count, self.rank, self.ranks), None
        if examples.pairs or examples.prompts:
            given = map(examples.given, indices)
            sources = [request["source"] if examples.pairs else literal(request["prompt"]) for request in given]
        records: list[Record] = []
        unfinished.parent.mkdir(parents=True, exist_ok=True)
        # The prompts were cut between tokens, so their last ones are whole.
        batches = partial(
            self.pipeline.stream, indices, sources, sampler, seed, self.batch_size, warn=False, heal=False
        )
        if self._has_graphs_to_build:  # one batch beforehand, so that the first sampler's seconds hold no compilation
            self._has_graphs_to_build = False
            next(batches(), None)
        started = time.perf_counter()
        with unfinished.open("w", encoding="utf-8") as file:
            for batch in batches():
                for sample in batch:
                    passes += sample.passes
                    records.append({"id": sample.index, "generated": sample.text} | examples.given(sample.index))
                    file.write(json_line(records[-1]))
                file.flush()
                bar.update(len(batch))
                self.check()
        seconds = time.perf_counter() - started
        return _Share(records, self._judge([record["generated"] for record in records]), seconds, passes)

    def _judge(self, texts: list[str]) -> list[TextScore | None]:
        return self.judge.score(texts, self.pipeline.network.device) if self.judge else []

    def _figures(
        self, texts: list[str], judged: list[TextScore | None], reference: RealTextReference | None
    ) -> Figures:
        figures = reference.score(texts, judged) if reference else scores.judged(judged) | scores.variety(texts)
        return figures | self._valid(texts)

    def _valid(self, texts: list[str]) -> Figures:
        return {"valid": grammar.valid_share(texts)} if self.quality == "valid" else {}

    def _continuations(self, texts: list[str]) -> Figures:
        """The perplexity of what follows each prompt, after that prompt and after the next one. All ranks call this."""
        prompts, judge = self.examples.prompts, self.judge
        if not prompts or not judge:
            return {}
        indices = rank_slice(len(texts), self.rank, self.ranks)
        written = [texts[i][len(prompts[i % len(prompts)]) :] for i in indices]

        def perplexity(shift: int) -> float | None:
            starts = [prompts[(i + shift) % len(prompts)] for i in indices]
            parts = gather_or_raise(lambda: judge.score_continuations(starts, written, self.pipeline.network.device))
            judged = [score for part in parts for score in part]
            return scores.perplexity(judged) if any(judged) else None

        figures = {"continuation_ppl": perplexity(0), "other_prompt_ppl": perplexity(1)}
        return {name: value for name, value in figures.items() if value is not None}

    def _user_metrics(self, texts: list[str]) -> Figures:
        figures: Figures = {}
        for name, metric in self.metrics.items():
            metric.distributed_available_fn = lambda: False  # this rank alone has all the texts
            metric.reset()
            metric.update(texts, *([self.examples.real] if self.examples.pairs else []))
            value = metric.compute()
            parts = (
                {f"{name}_{part}": number for part, number in value.items()}
                if isinstance(value, dict)
                else {name: value}
            )
            figures |= {part: float(number) for part, number in parts.items()}
        return figures
