"""Any system's outputs in a file, scored as a run's own samples are."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from elf_lightning.data.reading.columns import has_columns
from elf_lightning.data.reading.tables import is_table, read_table
from elf_lightning.data.reading.texts import read_texts
from elf_lightning.evaluation.metrics.copying import TextCorpus
from elf_lightning.evaluation.metrics.real_text import RealTextReference
from elf_lightning.evaluation.metrics.scores import Figures, TextScore, evenly_spread
from elf_lightning.runtime.errors import ElfError, require


def read_column(path: Path, column: str | None, default: str) -> list[str]:
    """The texts of a file. A column that the user named must exist."""
    texts = read_texts(path, column, default)
    require(texts, f"{path} is empty.")
    return texts


def in_order_of(sources: Sequence[str], path: Path, texts: list[str]) -> list[str]:
    """A file's output for each of these sources: by its own `source` column, or without one by position."""
    has_sources = False
    with suppress(ElfError):  # a CSV that lacks the column, or plain lines
        has_sources = any(has_columns(row, ["source"]) for _, row in read_table(path, ["generated", "source"]))
    if not has_sources:
        require(
            len(texts) == len(sources),
            f"{path} has {len(texts)} outputs, but the runs were scored on {len(sources)} rows.",
        )
        return texts

    def key(source: str) -> str:
        return " ".join(unicodedata.normalize("NFC", source).split())

    outputs = defaultdict(list)
    for source, text in zip(*(read_column(path, name, name) for name in ("source", "generated")), strict=True):
        outputs[key(source)].append(text)
    matched = []
    for source in sources:
        require(outputs[key(source)], f"{path} has no output for the source {source[:80]!r}.")
        matched.append(outputs[key(source)].pop(0))
    return matched


def aligned(
    path: Path, texts: list[str], references: Sequence[tuple[Path, list[str]]]
) -> tuple[list[str], list[list[str]]]:
    """The outputs and each file's references, without the lines that are blank in all of them."""
    columns = []
    for file, lines in references:
        count = max((line for line, reference in enumerate(lines, 1) if reference), default=0)
        require(count, f"{file} is empty.")
        if not is_table(path) and not any(texts[count:]):  # blank lines at a file's end are no outputs
            texts = texts[:count]
        require(
            len(texts) == count,
            f"{path} has {len(texts)} outputs, but {file} has {count} references: "
            f"line {min(len(texts), count) + 1} has no partner.",
        )
        columns.append(lines[:count])
    for (file, _), column in zip(references, columns, strict=True):
        require(len(column) == len(texts), f"{file} has {len(column)} references, and another file has {len(texts)}.")
    filled = [i for i, row in enumerate(zip(texts, *columns, strict=True)) if any(row)]
    for (file, _), column in zip(references, columns, strict=True):
        for i in filled:
            require(column[i], f"{file}, line {i + 1}: the reference is missing.")
    return [texts[i] for i in filled], [[column[i] for i in filled] for column in columns]


class Scorer:
    """Scores sets of `count` texts, beside as many of the `real` ones."""

    def __init__(self, judge: str | None, real: Sequence[str], count: int, train: Sequence[str] = ()) -> None:
        self._judge, self._device = None, "cpu"
        if judge:
            import torch  # takes seconds, which BLEU and ROUGE can do without

            from elf_lightning.evaluation.metrics.judge import Judge

            self._judge, self._device = Judge(judge), "cuda" if torch.cuda.is_available() else "cpu"
        real = [text for text in real if text]
        real = [real[i] for i in evenly_spread(count, len(real))]
        self._reference = RealTextReference(
            real, self._judged(real), count, TextCorpus(train).copied_share if train else None
        )
        self.real = self._reference.figures

    def score(self, texts: Sequence[str]) -> Figures:
        judged = self._judged(texts)
        tokens = {"scored_tokens": sum(score.targets for score in judged if score)} if judged else {}
        return self._reference.score(texts, judged) | tokens

    def _judged(self, texts: Sequence[str]) -> list[TextScore | None]:
        return self._judge.score(texts, self._device) if self._judge else []
