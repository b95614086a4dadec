"""One evaluation of a model: sampling and scoring a sweep, shared between the ranks."""

import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from torch import nn
from torchmetrics import Metric
from tqdm import tqdm

from elf_lightning.core.ranks import gather_or_raise, rank_and_count, rank_slice
from elf_lightning.core.sampling import BaseSampler
from elf_lightning.data.reading import grammar
from elf_lightning.data.reading.lines import json_line
from elf_lightning.data.writing_tables import write_table
from elf_lightning.evaluation.examples import Examples, Record, copy_finder, has_training_rows
from elf_lightning.evaluation.metrics import scores
from elf_lightning.evaluation.metrics.exact_match import any_match
from elf_lightning.evaluation.metrics.fidelity import FidelityJudge
from elf_lightning.evaluation.metrics.judge import Judge
from elf_lightning.evaluation.metrics.real_text import RealTextReference
from elf_lightning.evaluation.metrics.references import against_references
from elf_lightning.evaluation.metrics.scores import Figures, TextScore, Verdict
from elf_lightning.evaluation.per_text import OutputRows, per_text
from elf_lightning.evaluation.reports.formats import scoring_of
from elf_lightning.evaluation.reports.published import OWT_ENTROPY, paper_task
from elf_lightning.evaluation.reports.report import Point, Protocol, Report, label_among
from elf_lightning.evaluation.reports.runs import REAL, samples_name
from elf_lightning.inference.pipeline import Pipeline
from elf_lightning.inference.sampling import Sample
from elf_lightning.layers.compilation import is_compiled
from elf_lightning.runtime.atomic import write_text
from elf_lightning.settings.classes import name_of
from elf_lightning.settings.mappings import lookup
from elf_lightning.settings.slots import describe
from elf_lightning.training.module import LanguageModel
from elf_lightning.weights.fingerprint import Fingerprint, digest, files_digest, training_of
from elf_lightning.weights.model import tensors_digest


@dataclass
class Evaluator:
    """Each rank makes and judges its own share of the samples, and all get the figures.

    Attributes:
        check: Called between batches. It may raise to give the evaluation up.
        shown: Filled by `run` with a few records of each point, by its label.
        signatures: Filled by `run` with what the scorers say of their own settings.
    """

    model: LanguageModel
    split: str
    protocol: Protocol
    examples: Examples
    samplers: list[BaseSampler]
    seeds: list[int]
    judge: Judge | None
    metrics: dict[str, Metric]
    batch_size: int | None
    check: Callable[[], None]
    fidelity_judge: FidelityJudge | None = None
    shown: dict[str, list[Record]] = field(default_factory=dict)
    signatures: Figures = field(default_factory=dict)

    @cached_property
    def pipeline(self) -> Pipeline:
        return replace(self.model.pipeline(), answer=self.protocol.answer)

    def fingerprint(self, network: nn.Module) -> Fingerprint:
        """Of this evaluation, given the network that holds the model's weights."""
        model, sampler_class = self.model, type(self.samplers[0])
        sampler_name = None if sampler_class is model.family.Sampler else name_of(sampler_class)
        metrics = lookup(model.provenance.settings, "evaluation.metrics") or describe(self.metrics)
        scoring = scoring_of(asdict(self.protocol), list(map(asdict, self.samplers)), sampler_name) | {
            "evaluation.seeds": list(self.seeds),
            "evaluation.paper_outputs": model.layout.paper_outputs,
            "evaluation.judge_files": files_digest(self.protocol.judge),
            "evaluation.fidelity_judge_files": files_digest(self.protocol.fidelity_judge),
            "evaluation.metric_names": sorted(metrics),
            **{f"evaluation.metrics.{name}": digest(settings) for name, settings in metrics.items()},
        }
        trained, loaded = model.describe(), model.provenance.stored
        if loaded and (loaded.step, loaded.origin) == (trained.step, trained.origin):
            trained = loaded  # with the settings of its training, and not those of this command
        return Fingerprint(training_of(trained), scoring, tensors_digest(network.state_dict())[:16])

    def score_real(self) -> RealTextReference:
        texts, judged = self.examples.real, self._judge(self.examples.real)
        if self.examples.pairs:  # outputs are held against their own references, and not against these as a set
            real = RealTextReference([], [], count=0)
            verdicts = self._verdicts(self._rows(texts))
            real.figures = real.score(texts, judged) | (scores.verdict_shares(verdicts) if verdicts else {})
        else:
            copied = copy_finder(self.model.data, self.model.describe().data_digest)
            real = RealTextReference(texts, judged, self.examples.count, copied)
        if texts:
            real.figures |= self._valid(texts) | self._continuations(texts)
        return real

    def run(self, name: str, fingerprint: Fingerprint, real: RealTextReference, folder: Path) -> Report:
        """Score every sampler with every seed, and write each one's samples and their scores to files in `folder`."""
        if self.examples.real and not self.examples.pairs:
            _write(folder / REAL, [{"text": text} for text in self.examples.real])
        if is_compiled(self.pipeline.network):  # one batch beforehand, so that no sampler's seconds hold compilation
            gather_or_raise(lambda: bool(next(self.batches(self.samplers[0], self.seeds[0]), None)))
        usual = real.figures or ({"entropy": OWT_ENTROPY} if paper_task(self.protocol) else {})
        total = len(_own_part(self.examples.count)) * len(self.samplers) * len(self.seeds)
        rank, points = rank_and_count()[0], []
        with tqdm(None, "Sampling", total, False, unit=" samples", delay=2, disable=True if rank else None) as bar:
            for sampler in self.samplers:
                label, runs = label_among(asdict(sampler), list(map(asdict, self.samplers))), []
                for seed in self.seeds:
                    file = folder / samples_name(label, seed, self.seeds)
                    records, costs = self._sample(sampler, seed, file, bar)
                    runs.append(self._score(records, real, file.with_suffix(".scores.csv")) | costs)
                    self.shown.setdefault(label, records[:8])
                    self.signatures |= {key: text for key, text in runs[-1].items() if isinstance(text, str)}
                points.append(Point.over_seeds(asdict(sampler), runs, usual, bool(self.protocol.answer)))
        if self.fidelity_judge:
            self.fidelity_judge.forget()
        data, described = self.model.data, self.model.describe()
        return Report(
            name,
            described.step,
            self.protocol,
            points,
            real.figures,
            self.seeds,
            described.cost,
            described.family,
            data.trained_share(self.split) if has_training_rows(data, described.data_digest) else 0.0,
            fingerprint,
        )

    def batches(self, sampler: BaseSampler, seed: int) -> Iterator[list[Sample]]:
        """This rank's share of the samples."""
        indices = _own_part(self.examples.count)
        sources = self.examples.sources(indices)
        # The prompts were cut between tokens, so their last ones are whole.
        return self.pipeline.stream(indices, sources, sampler, seed, self.batch_size, warn=False, heal=False)

    def _sample(self, sampler: BaseSampler, seed: int, file: Path, bar: tqdm) -> tuple[list[Record], Figures]:
        """The records of all ranks, and what a sample cost."""
        unfinished = file.with_suffix(f".rank{rank_and_count()[0]}.partial")

        def sample_own_share() -> tuple[list[Record], float, float]:
            unfinished.parent.mkdir(parents=True, exist_ok=True)
            records, passes, started = [], 0.0, time.perf_counter()
            with unfinished.open("w", encoding="utf-8") as lines:
                for batch in self.batches(sampler, seed):
                    for sample in batch:
                        passes += sample.passes
                        records.append(self.examples.record(sample))
                        lines.write(json_line(records[-1]))
                    lines.flush()
                    bar.update(len(batch))
                    self.check()
            return records, passes, time.perf_counter() - started

        shares, passes, seconds = zip(*gather_or_raise(sample_own_share), strict=True)
        records = [record for share in shares for record in share]
        _write(file, records)
        unfinished.unlink(missing_ok=True)
        return records, {"passes": sum(passes) / len(records), "seconds_per_sample": sum(seconds) / len(records)}

    def _score(self, records: list[Record], real: RealTextReference, table: Path) -> Figures:
        texts = [record["generated"] for record in records]
        rows = self._rows(texts)
        judged, verdicts = self._judge(texts), self._verdicts(rows)

        def of_the_whole_set() -> Figures:
            write_table(table, per_text(rows, judged, verdicts, self.protocol.answer))
            figures = real.score(texts, judged) | self._valid(texts) | self._user_metrics(texts)
            if self.fidelity_judge and self.protocol.premise:
                figures |= self.fidelity_judge.figures(verdicts, self.protocol.premise)
            return figures | (self._against_references(records) if self.examples.pairs else {})

        return _on_first_rank(of_the_whole_set) | self._continuations(texts)

    def _against_references(self, records: list[Record]) -> Figures:
        references, answer = self.examples.real, self.protocol.answer
        figures = against_references([record["generated"] for record in records], references, answer=answer)
        if answer and any(sampler.candidates > 1 for sampler in self.samplers):
            candidates = [record.get("candidates", [record["generated"]]) for record in records]
            figures["any_match"] = any_match(candidates, references, answer)
        return figures

    def _rows(self, texts: list[str]) -> OutputRows:
        pairs, ids = self.examples.pairs, range(len(texts))
        return (
            OutputRows(ids, texts, [self.examples.real], [pair[0] for pair in pairs])
            if pairs
            else OutputRows(ids, texts)
        )

    def _verdicts(self, rows: OutputRows) -> list[Verdict]:
        judge, premise = self.fidelity_judge, self.protocol.premise
        return self._in_shares(judge.score, rows.premises(premise), rows.texts) if judge and premise else []

    def _judge(self, texts: list[str]) -> list[TextScore | None]:
        return self._in_shares(self.judge.score, texts) if self.judge else []

    def _in_shares(self, score: Callable[..., list[Any]], *columns: list[Any]) -> list[Any]:
        """Each rank has a judge score its part of the columns, and all get every score."""
        parts = [[column[i] for i in _own_part(len(column))] for column in columns]
        shares = gather_or_raise(lambda: score(*parts, self.pipeline.network.device))
        return [of_text for share in shares for of_text in share]

    def _valid(self, texts: list[str]) -> Figures:
        return {"valid": grammar.valid_share(texts)} if self.protocol.quality == "valid" else {}

    def _continuations(self, texts: list[str]) -> Figures:
        """The perplexity of what follows each prompt, after that prompt and after the next one. All ranks call this."""
        prompts, figures = self.examples.prompts, {}
        if prompts and self.judge:
            written = [text[len(prompts[i % len(prompts)]) :] for i, text in enumerate(texts)]
            for shift, name in enumerate(["continuation_ppl", "other_prompt_ppl"]):
                starts = [prompts[(i + shift) % len(prompts)] for i in range(len(texts))]
                if any(judged := self._in_shares(self.judge.score_continuations, starts, written)):
                    figures[name] = scores.perplexity(judged)
        return figures

    def _user_metrics(self, texts: list[str]) -> Figures:
        figures: Figures = {}
        for name, metric in self.metrics.items():
            metric.distributed_available_fn = lambda: False  # this rank alone has all the texts
            metric.reset()
            metric.update(texts, *([self.examples.real] if self.examples.pairs else []))
            value = metric.compute()
            if isinstance(value, dict):
                figures |= {f"{name}_{part}": float(number) for part, number in value.items()}
            else:
                figures[name] = float(value)
        return figures


def _own_part(count: int) -> range:
    return rank_slice(count, *rank_and_count())


def _on_first_rank(work: Callable[[], Any]) -> Any:
    """All ranks get its result, or its failure."""
    return gather_or_raise(lambda: work() if rank_and_count()[0] == 0 else None)[0]


def _write(file: Path, records: list[Record]) -> None:
    _on_first_rank(lambda: write_text(file, "".join(map(json_line, records))))
