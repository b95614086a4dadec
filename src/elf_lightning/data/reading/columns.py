"""Finding the user's columns in a record, whatever their letter case."""

from collections.abc import Container, Mapping, Sequence
from itertools import count
from typing import Any

from elf_lightning.data.reading.lines import is_text, too_long
from elf_lightning.runtime.errors import ElfError, require
from elf_lightning.runtime.limits import ROW_CHARACTERS
from elf_lightning.runtime.nested import leaves

#: The column of a model's outputs.
GENERATED = "generated"


def fold(name: str) -> str:
    return name.strip().casefold()


def match(names: Sequence[str], wanted: str, place: str) -> str | None:
    """The one name that means `wanted`: spelled exactly so, else in another case."""
    matches = [name for name in names if name == wanted] or [name for name in names if fold(name) == fold(wanted)]
    require(len(matches) < 2, f"{place}: the column '{wanted}' appears more than once.")
    return matches[0] if matches else None


def unused_name(name: str, taken: Container[str]) -> str:
    """The name itself, or else the first of `name_1`, `name_2` and so on that is not taken."""
    return next(other for number in count() if (other := f"{name}_{number}" if number else name) not in taken)


def missing_column(place: str, wanted: str, present: Sequence[str]) -> ElfError:
    listed = ", ".join(f"'{name[:40]}'" for name in present[:20]) or "none"
    return ElfError(f"{place}: there is no column '{wanted}'. The columns are: {listed}.")


def has_columns(record: Mapping[str, Any], columns: Sequence[str]) -> bool:
    return set(map(fold, columns)) <= {fold(name) for name, _ in leaves(record)}


def as_record(item: Any, columns: Sequence[str], place: str) -> Mapping[str, Any]:
    """An item of a list: a mapping, a text, or a text for each column."""
    if isinstance(item, Mapping):
        return item
    cells = item if isinstance(item, list | tuple) else [item]
    if len(cells) != len(columns):
        raise ElfError(f"{place}: expected {' and '.join(columns)}, but found {repr(item)[:60]}.")
    return dict(zip(columns, cells, strict=True))


def pick(record: Mapping[str, Any], columns: Sequence[str], place: str) -> list[str]:
    """The text in each column. A dot reaches into a nested column. Null and mere white space are empty."""
    cells, texts = dict(leaves(record)), []
    for column in columns:
        name = column if column in cells else match(list(cells), column, place)
        if name is None:
            raise missing_column(place, column, list(cells))
        value = cells[name]
        if value is None or type(value) is int:
            value = "" if value is None else str(value)
        if not isinstance(value, str):
            raise ElfError(f"{place}: '{column}' holds a {type(value).__name__}, not text.")
        texts.append("" if value.isspace() else checked(value, place))
    if sum(map(len, texts)) > ROW_CHARACTERS:
        raise too_long(place)
    return texts


def checked(text: str, place: str) -> str:
    if not is_text(text):
        raise ElfError(f"{place}: this holds a NUL or half of a surrogate pair, which is not text.")
    return text
