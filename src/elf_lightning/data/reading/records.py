"""From a table's record to an example."""

from collections.abc import Mapping, Sequence
from typing import Any

from elf_lightning.data.reading.columns import pick
from elf_lightning.data.reading.sources import Example
from elf_lightning.runtime.errors import ElfError

#: The columns of the authors' tokenised sets.
SOURCE_IDS, TARGET_IDS = "condition_input_ids", "input_ids"


def tokenised_example(record: Mapping[str, Any], columns: Sequence[str], place: str) -> Example:
    if len(columns) == 1:
        return Example("", "", ([], _ids(record, TARGET_IDS, place)))
    ids = _ids(record, SOURCE_IDS, place), _ids(record, TARGET_IDS, place)
    return Example(record.get("input") or "", record.get("target") or "", ids)


def _ids(record: Mapping[str, Any], column: str, place: str) -> list[int]:
    try:
        if isinstance(record[column], str):
            raise TypeError(column)
        return list(map(int, record[column]))
    except (KeyError, TypeError, ValueError) as error:
        raise ElfError(f"{place}: '{column}' is not a list of token ids.") from error


def text_example(record: Mapping[str, Any], columns: Sequence[str], place: str) -> Example:
    texts = pick(record, columns, place)
    return Example("", texts[0]) if len(columns) == 1 else pair(texts[0], texts[1], place, place)


def pair(source: str, target: str, source_place: str, target_place: str) -> Example:
    """A pair with one empty side is flawed. One with two is a blank row."""
    if bool(source) == bool(target):
        return Example(source, target)
    flaw = f"{source_place}: the source is missing." if target else f"{target_place}: the target is missing."
    return Example(source, target, flaw=flaw)


def flawed(error: ElfError) -> Example:
    return Example("", "", flaw=str(error))
