"""Finding the user's columns in a record, whatever their letter case."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from elf_lightning.data.lines import is_text, too_long
from elf_lightning.errors import ElfError, require
from elf_lightning.limits import ROW_CHARACTERS


def fold(name: str) -> str:
    return name.strip().casefold()


def match(names: Sequence[str], wanted: str, place: str) -> str | None:
    """The one name that means `wanted`: spelled exactly so, else in another case."""
    found = [name for name in names if name == wanted] or [name for name in names if fold(name) == fold(wanted)]
    require(len(found) < 2, f"{place}: the column '{wanted}' appears more than once.")
    return found[0] if found else None


def missing_column(place: str, wanted: str, present: Sequence[str]) -> ElfError:
    listed = ", ".join(f"'{name[:40]}'" for name in present[:20]) or "none"
    return ElfError(f"{place}: there is no column '{wanted}'. The columns are: {listed}.")


def _leaves(record: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in record.items():
        if isinstance(value, Mapping):
            yield from _leaves(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def pick(record: Mapping[str, Any], columns: Sequence[str], name: str, where: str) -> list[str]:
    """The text in each column, stripped. A dot reaches into a nested column, and null is empty."""
    leaves, place, texts = dict(_leaves(record)), f"{name}, {where}", []
    for column in columns:
        found = match(list(leaves), column, place)
        if found is None:
            raise missing_column(place, column, list(leaves))
        value = leaves[found]
        if value is None or type(value) is int:
            value = "" if value is None else str(value)
        require(isinstance(value, str), f"{place}: '{column}' holds a {type(value).__name__}, not text.")
        require(is_text(value), f"{place}: '{column}' holds a NUL or half of a surrogate pair, which is not text.")
        texts.append(value.strip())
    if sum(map(len, texts)) > ROW_CHARACTERS:
        raise too_long(name, where)
    return texts
