"""What an evaluation samples for, and the real text that it holds the samples against."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from elf_lightning.data.modules import RowDataModule
from elf_lightning.evaluation.metrics.copying import copied_share
from elf_lightning.evaluation.metrics.scores import evenly_spread
from elf_lightning.inference.sampling import Sample
from elf_lightning.inference.templates import literal
from elf_lightning.runtime.errors import ElfError, require

_TEXT_SAMPLES = 1000
Record = dict[str, Any]


@dataclass(frozen=True)
class Examples:
    """`count` samples are due.

    Attributes:
        pairs: For a model that takes sources, the [source, reference] of each sample.
        prompts: Where text is continued, the start of each of `real`. Samples take them in turn.
    """

    count: int
    pairs: list[list[str]] | None
    real: list[str]
    prompts: list[str] | None = None

    @staticmethod
    def of(data: RowDataModule, split: str, count: int | None, prompt_tokens: int | None = None) -> "Examples":
        """Without a `count`, the paper's: every pair, or 1,000 texts."""
        if data.layout.has_source:
            require(prompt_tokens is None, "evaluation.prompt_tokens is for text. A pair has its source.")
            pairs = data.rows(split).texts()[:count]
            require(pairs, f"There are no {split} pairs. Name some with --data.{split}.")
            require(all(target for _, target in pairs), f"The {split} set lacks the raw `input` and `target` texts.")
            return Examples(len(pairs), pairs, [reference for _, reference in pairs])
        count, rows = count or _TEXT_SAMPLES, data.rows(split) if data.is_prepared(split) else ()
        # Real rows pass through the tokenizer as samples do, so both have the same length and lack the same characters.
        ids = [rows[i][1].tolist() for i in evenly_spread(count, len(rows))]
        real = data.tokenizer.decode(ids, data.layout.paper_outputs)
        if prompt_tokens is None:
            return Examples(count, None, real)
        starts = data.tokenizer.decode([row[:prompt_tokens] for row in ids], data.layout.paper_outputs)
        continued = [
            (text, start) for text, start in zip(real, starts, strict=True) if text.startswith(start) and text != start
        ]
        require(len(continued) > 1, f"evaluation.prompt_tokens needs {split} rows of more than {prompt_tokens} tokens.")
        return Examples(count, None, [text for text, _ in continued], [start for _, start in continued])

    def sources(self, indices: range) -> list[str] | None:
        """What the pipeline is given for these samples."""
        if self.prompts:
            return [literal(self.prompts[i % len(self.prompts)]) for i in indices]
        return [self.pairs[i][0] for i in indices] if self.pairs else None

    def record(self, sample: Sample) -> Record:
        """A sample beside its request."""
        record = {"id": sample.index, "generated": sample.text}
        if self.prompts:
            record["prompt"] = self.prompts[sample.index % len(self.prompts)]
        elif self.pairs:
            record["source"], record["reference"] = self.pairs[sample.index]
        return record | ({"candidates": sample.candidates} if sample.candidates else {})


def has_training_rows(data: RowDataModule, digest: str | None) -> bool:
    """Whether the rows that a model was trained on are at hand, and unchanged."""
    with suppress(ElfError):
        return digest is not None and data.is_prepared("train") and data.rows("train").digest == digest
    return False


def copy_finder(data: RowDataModule, digest: str | None) -> Callable[[Sequence[str]], float] | None:
    """Gives the share of texts that copy the training rows, where those are at hand."""
    if not has_training_rows(data, digest):
        return None
    rows, encode = data.rows("train"), data.tokenizer.encode
    return lambda texts: copied_share(texts, encode(texts), rows.ids, lambda lines: rows.holds(lines, encode(lines)))
