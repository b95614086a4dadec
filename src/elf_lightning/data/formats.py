"""The rules that make rows of files. They are part of what a run stores, so a change needs a new version."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from elf_lightning.data.preparing.paragraphs import Part, document_parts
from elf_lightning.data.reading.columns import has_columns, pick
from elf_lightning.data.reading.folders import Listing, list_files
from elf_lightning.data.reading.lines import aligned_lines, read_documents
from elf_lightning.data.reading.sources import Example, pair
from elf_lightning.data.reading.tables import Records, is_table, read_table
from elf_lightning.runtime.errors import ElfError, require
from elf_lightning.runtime.nested import leaves
from elf_lightning.tokenizer import Tokenizer

TEXT_COLUMN = "text"
#: The columns of the authors' tokenised sets.
SOURCE_IDS, TARGET_IDS = "condition_input_ids", "input_ids"


class Format:
    """Today's rules."""

    version = 2
    #: Given only training data, the validation and test files beside it are used too.
    finds_splits = True

    def listing(self, path: Path, pairs: bool) -> Listing:
        return list_files(path, pairs)

    def records(self, path: Path, columns: Sequence[str]) -> Records:
        """Stored runs have a row for each header that follows a BOM inside a file, and need it to continue."""
        return read_table(path, columns, keeps_seams=True)

    def lines(self, path: Path) -> Iterator[str]:
        """Of one of two files whose lines belong together."""
        return aligned_lines(path)

    def is_plain_text(self, path: Path, columns: Sequence[str]) -> bool:
        """A file whose name is no table's is one all the same if it has the column that the user stated."""
        if len(columns) > 1 or is_table(path):
            return False
        try:
            return columns[0] == TEXT_COLUMN or next(read_table(path, columns), None) is None
        except ElfError:
            return True

    def require_column(self, files: Sequence[Path], columns: Sequence[str]) -> None:
        """Of the training data. A stated column that no file has is a mistake."""
        require(
            columns[0] == TEXT_COLUMN or not all(self.is_plain_text(file, columns) for file in files),
            f"{files[0]} has no column '{columns[0]}'. To read it as plain text, use --data.text_column {TEXT_COLUMN}.",
        )

    def documents(self, path: Path, whole_file: bool) -> Iterator[tuple[int, Example]]:
        """Of a plain text file, each with its line, and with the white space after it as its gap."""
        line, waiting = 0, ""
        for number, text in read_documents(path, whole_file):
            if text.strip():
                if waiting.strip():
                    yield line, Example("", waiting.rstrip(), gap=waiting[len(waiting.rstrip()) :])
                line, waiting = number, text
            else:
                waiting += text
        if waiting.strip():
            yield line, Example("", waiting.rstrip())

    def pair(self, source: str, target: str, source_place: str, target_place: str) -> Example:
        """Of two lines that belong together."""
        return pair(source, target, source_place, target_place)

    def example(self, record: Mapping[str, Any], columns: Sequence[str], place: str) -> Example:
        try:
            if self.is_tokenised(record, columns):
                return _tokenised_example(record, columns, place)
            texts = pick(record, columns, place)
        except ElfError as error:
            return Example("", "", flaw=str(error))
        return Example("", texts[0]) if len(columns) == 1 else pair(texts[0], texts[1], place, place)

    def is_tokenised(self, record: Mapping[str, Any], columns: Sequence[str]) -> bool:
        """Whether to take the record's ids. They may be another tokenizer's, so the wanted text comes first."""
        if TARGET_IDS not in record or has_columns(record, columns):
            return False
        if len(columns) == 2:
            return SOURCE_IDS in record
        # Beside the ids lies text under another name, which the user should be asked for.
        return not any(isinstance(value, str) and " " in value for _, value in leaves(record))

    def ended(self, ids: list[int], eos: int) -> list[int]:
        """One side of a tokenised pair. The authors' recipe leaves out the EOS, which sampling adds."""
        return ids[: ids.index(eos) + 1] if eos in ids else [*ids, eos]

    def parts(self, documents: Sequence[str], tokenizer: Tokenizer, room: int) -> list[list[Part]]:
        return document_parts(documents, tokenizer, room)

    def held_out_from(self, starts: Sequence[int], part_starts: Sequence[int], examples: int, tokens: int) -> int:
        """The first held-out token, given where the last examples start and, for text, the last parts."""
        most = tokens // 20
        whole, finer = (next((at for at in cuts if at >= tokens - most), tokens) for cuts in (starts, part_starts))
        if not part_starts:  # even a few pairs get one to be validated on
            return min(whole, starts[-1]) if starts and examples > 1 else whole
        # A document is split only where it is too large to hold out, and those after it amount to little.
        return min(whole, finer) if whole > starts[0] and tokens - whole < most / 5 else whole


def _tokenised_example(record: Mapping[str, Any], columns: Sequence[str], place: str) -> Example:
    def ids(column: str) -> list[int]:
        with suppress(KeyError, TypeError, ValueError):
            if not isinstance(record[column], str):
                return list(map(int, record[column]))
        raise ElfError(f"{place}: '{column}' is not a list of token ids.")

    if len(columns) == 1:
        return Example("", "", ([], ids(TARGET_IDS)))
    source, target = record.get("input") or "", record.get("target") or ""
    require(isinstance(source, str) and isinstance(target, str), f"{place}: 'input' and 'target' must hold text.")
    return Example(source, target, (ids(SOURCE_IDS), ids(TARGET_IDS)))
