"""Any system's outputs in a file, scored as a run's own samples are."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from elf_lightning.data.reading.columns import has_columns
from elf_lightning.data.reading.tables import is_table, read_table
from elf_lightning.data.reading.texts import read_texts
from elf_lightning.evaluation.metrics.copying import TextCorpus
from elf_lightning.evaluation.metrics.real_text import RealTextReference
from elf_lightning.evaluation.metrics.scores import Figures, TextScore, evenly_spread
from elf_lightning.evaluation.per_text import OutputRows
from elf_lightning.runtime.errors import ElfError, require


class Column(NamedTuple):
    """Texts in a file, under the name that the user `stated`, if any."""

    path: Path
    stated: str | None
    default: str

    @property
    def name(self) -> str:
        return self.stated or self.default


def read_column(path: Path, column: str | None, default: str) -> list[str]:
    """The texts of a file. A column that the user named must exist."""
    texts = read_texts(path, column, default)
    require(texts, f"{path} is empty.")
    return texts


def sources_in(path: Path, column: str) -> list[str] | None:
    """The `source` beside each cell of a column, where the file has one."""
    with suppress(ElfError):  # a CSV that lacks the column, or plain lines
        if path.is_file() and any(has_columns(row, ["source"]) for _, row in read_table(path, [column, "source"])):
            return list(map(_plain, read_column(path, "source", "source")))
    return None


def _plain(source: str) -> str:
    return " ".join(unicodedata.normalize("NFC", source).split())


def in_order_of(sources: Sequence[str], path: Path, texts: list[str], column: str = "generated") -> list[str]:
    """A file's text for each of these sources: by its own `source` column, or without one by position."""
    stated = sources_in(path, column)
    if stated is None:
        require(
            len(texts) == len(sources),
            f"{path} has {len(texts)} outputs, but the runs were scored on {len(sources)} rows.",
        )
        return texts
    outputs = defaultdict(list)
    for source, text in zip(stated, read_column(path, column, column), strict=True):
        outputs[source].append(text)
    matched = []
    for source in sources:
        require(outputs[_plain(source)], f"{path} has no output for the source {source[:80]!r}.")
        matched.append(outputs[_plain(source)].pop(0))
    return matched


def read_rows(outputs: Column, references: Sequence[Column], sources: Column | None, with_sources: bool) -> OutputRows:
    """The files side by side. Without `sources`, those are a `source` column of the references or the outputs."""
    texts = read_column(*outputs)
    if not (references or sources or with_sources):
        return OutputRows(range(len(texts)), texts)
    stating = (
        (file.path, stated) for file in [*references[:1], outputs] if (stated := sources_in(file.path, file.name))
    )
    leader, order = next(stating, (None, None))
    texts = _in_order(order, outputs, texts)
    columns: list[list[str]] = []
    if references:
        given = [(file.path, _in_order(order, file, read_column(*file))) for file in references]
        texts, columns = _aligned(outputs.path, texts, given)
    beside = read_column(leader, "source", "source") if leader and with_sources else []
    if sources:
        beside = _in_order(order, sources, read_column(*sources))
        if not (references or is_table(outputs.path) or any(texts[len(beside) :])):
            texts = texts[: len(beside)]
        require(
            len(beside) >= len(texts) and not any(beside[len(texts) :]),
            f"{outputs.path} has {len(texts)} outputs, but {sources.path} has {len(beside)} sources.",
        )
    elif len(beside) < len(texts):  # plain lines, of which one reads "source"
        beside = []
    partners = columns or ([beside] if sources else [])
    ids = [i for i, text in enumerate(texts) if text or not partners or any(column[i] for column in partners)]
    require(ids, f"Every text in {outputs.path} is empty.")
    for file, column in zip(references, columns, strict=True):
        for i in ids:
            require(column[i], f"{file.path}, line {i + 1}: the reference is missing.")
    texts, beside, *columns = ([column[i] for i in ids] if column else [] for column in (texts, beside, *columns))
    return OutputRows(ids, texts, columns, beside)


def _in_order(wanted: list[str] | None, file: Column, texts: list[str]) -> list[str]:
    """A file's texts, in the order of the `wanted` sources if its own show that theirs differs."""
    stated = sources_in(file.path, file.name) if wanted else None
    if not (wanted and stated and len(wanted) == len(stated)):
        return texts
    known = set(wanted)  # a run's own samples show a source as it was cut, and those stay where they are
    is_misplaced = any(source != right and source in known for source, right in zip(stated, wanted, strict=True))
    return in_order_of(wanted, file.path, texts, file.name) if is_misplaced else texts


def _aligned(
    path: Path, texts: list[str], references: Sequence[tuple[Path, list[str]]]
) -> tuple[list[str], list[list[str]]]:
    """The outputs and each file's references, which must be as many."""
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
    return texts, columns


class Scorer:
    """Scores sets of `count` texts, beside as many of the `real` ones."""

    def __init__(self, judge: str | None, real: Sequence[str], count: int, train: Sequence[str] = ()) -> None:
        self._judge = None
        if judge:
            from elf_lightning.evaluation.metrics.judge import Judge  # torch takes seconds, which BLEU can do without

            self._judge = Judge(judge)
        real = [text for text in real if text]
        real = [real[i] for i in evenly_spread(count, len(real))]
        self._reference = RealTextReference(
            real, self.judge(real), count, TextCorpus(train).copied_share if train else None
        )
        self.real = self._reference.figures

    def score(self, texts: Sequence[str], judged: Sequence[TextScore | None]) -> Figures:
        tokens = {"scored_tokens": sum(score.targets for score in judged if score)} if judged else {}
        return self._reference.score(texts, judged) | tokens

    def judge(self, texts: Sequence[str]) -> list[TextScore | None]:
        return self._judge.score(texts, best_device()) if self._judge else []


def best_device() -> str:
    import torch

    return "cuda" if torch.cuda.is_available() else "cpu"
