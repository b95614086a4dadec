"""Local files with named columns, as a stream of records."""

import io
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from elf_lightning.data.reading.columns import as_record
from elf_lightning.data.reading.delimited import read_delimited
from elf_lightning.data.reading.lines import open_bytes, read_lines, read_parts, suffix_of
from elf_lightning.runtime.errors import ElfError, require
from elf_lightning.runtime.limits import JSON_ARRAY_CHARACTERS

JSON_SUFFIXES = (".jsonl", ".json", ".ndjson")
TABLE_SUFFIXES = (*JSON_SUFFIXES, ".parquet", ".csv", ".tsv")
Records = Iterator[tuple[str, Mapping[str, Any]]]


def is_table(path: Path) -> bool:
    return suffix_of(path) in TABLE_SUFFIXES


def read_table(path: Path, columns: Sequence[str], *, whole: bool = False, **delimited: Any) -> Records:
    """Yield (where, record). A file whose name is no table's is read as JSON or CSV, by its first character.

    Args:
        whole: Give every cell as the file has it, to be written again, and not the texts of `columns`.
        delimited: For a CSV or TSV, the other arguments of `read_delimited`.
    """
    suffix = suffix_of(path)
    if suffix == ".parquet":
        return _read_parquet(path)
    if suffix not in (".csv", ".tsv"):
        first = next((part.lstrip()[0] for part in read_parts(path) if not part.isspace()), "")
        if first == "[" and suffix in (".json", ""):
            return _read_json_array(path, columns, whole)
        if first == "{" or suffix in JSON_SUFFIXES:
            return _read_json_lines(path, whole)
    return read_delimited(path, columns, whole=whole, **delimited)


def _parse(text: str, whole: bool) -> Any:
    number = None if whole else str  # as a text, a number stays as it was typed: 2.50 is not 2.5
    # Joined files carry a BOM at each seam.
    return json.loads(text.lstrip("\ufeff"), parse_int=number, parse_float=number, strict=False)


def _read_json_lines(path: Path, whole: bool) -> Records:
    for number, line in enumerate(read_lines(path), 1):
        if line.isspace():
            continue
        try:
            record = _parse(line, whole)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", "nested too deeply")
            raise ElfError(f"{path}, line {number}: not a whole JSON object ({cause}). Each line needs one.") from error
        if not isinstance(record, dict):
            raise ElfError(f"{path}, line {number}: not a JSON object. Each line needs one.")
        yield f"line {number}", record


def _read_json_array(path: Path, columns: Sequence[str], whole: bool) -> Records:
    text, size = io.StringIO(), 0
    for part in read_parts(path):
        size += text.write(part)
        require(
            size <= JSON_ARRAY_CHARACTERS,
            f"{path}: a JSON array may hold at most {JSON_ARRAY_CHARACTERS:,} characters. Save it as JSON Lines.",
        )
    try:
        items = _parse(text.getvalue(), whole)
    except json.JSONDecodeError as error:
        raise ElfError(f"{path}, line {error.lineno}: not a whole JSON array ({error.msg}).") from error
    except RecursionError as error:
        raise ElfError(f"{path} is nested too deeply.") from error
    for number, item in enumerate(items, 1):
        yield f"item {number}", as_record(item, columns, f"{path}, item {number}")


def arrow_types(path: Path) -> dict[str, Any]:
    """The type of each column, where the file states them."""
    if suffix_of(path) != ".parquet":
        return {}
    from pyarrow.parquet import read_schema

    with open_bytes(path) as file:
        return {field.name: field.type for field in read_schema(file)}


def _read_parquet(path: Path) -> Records:
    from pyarrow.parquet import ParquetFile

    with open_bytes(path) as file:
        batches = ParquetFile(file, buffer_size=2**20, pre_buffer=False).iter_batches(256, use_threads=False)
        for number, record in enumerate((record for batch in batches for record in batch.to_pylist()), 1):
            yield f"row {number}", record
