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


def sources_in(path: Path, column: str) -> list[str] | None:
    """The `source` beside each cell of a column, where the file has one."""
    with suppress(ElfError):  # a CSV that lacks the column, or plain lines
        if any(has_columns(row, ["source"]) for _, row in read_table(path, [column, "source"])):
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


def in_rows_of(first: Path, first_column: str, path: Path, column: str, texts: list[str]) -> list[str]:
    """A file's texts, in the order of another file's rows if the sources of both show that theirs differs."""
    wanted, stated = sources_in(first, first_column), sources_in(path, column)
    if not (wanted and stated and len(wanted) == len(stated)):
        return texts
    known = set(wanted)  # a run's own samples show a source as it was cut, and those stay where they are
    is_misplaced = any(source != right and source in known for source, right in zip(stated, wanted, strict=True))
    return in_order_of(wanted, path, texts, column) if is_misplaced else texts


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
