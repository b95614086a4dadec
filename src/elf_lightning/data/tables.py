"""Local files with named columns, as a stream of records."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from elf_lightning.data.columns import pick
from elf_lightning.data.delimited import read_delimited
from elf_lightning.data.lines import read_lines
from elf_lightning.errors import ElfError, first_line, require

JSON_SUFFIXES = (".jsonl", ".json", ".ndjson")
TABLE_SUFFIXES = (*JSON_SUFFIXES, ".parquet", ".csv", ".tsv")
Records = Iterator[tuple[str, dict[str, Any]]]


def is_table(path: Path) -> bool:
    return path.suffix.lower() in TABLE_SUFFIXES


def read_table(path: Path, columns: Sequence[str]) -> Records:
    """Yield (where, record). `columns` only serves to find the header of a CSV or TSV."""
    if path.suffix.lower() in JSON_SUFFIXES:
        return _read_json_lines(path)
    if path.suffix.lower() == ".parquet":
        return _read_parquet(path)
    return read_delimited(path, columns)


def read_texts(path: Path, column: str) -> list[str]:
    """One text for each line of a plain file, blank lines too, or for each record of a table."""
    if not is_table(path):
        return [line.strip() for line in read_lines(path)]
    return [pick(record, [column], str(path), where)[0] for where, record in read_table(path, [column])]


def _read_json_lines(path: Path) -> Records:
    for number, line in enumerate(read_lines(path), 1):
        if line.isspace():
            continue
        try:
            # Numbers stay as they were typed: 2.50 is not 2.5. Joined files carry a BOM at each seam.
            record = json.loads(line.lstrip("\ufeff"), parse_int=str, parse_float=str, strict=False)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", "nested too deeply")
            raise ElfError(f"{path}, line {number}: not a whole JSON object ({cause}). Each line needs one.") from error
        require(isinstance(record, dict), f"{path}, line {number}: not a JSON object. Each line needs one.")
        yield f"line {number}", record


def _read_parquet(path: Path) -> Records:
    import pyarrow
    from pyarrow.parquet import ParquetFile

    try:
        batches = ParquetFile(path, buffer_size=2**20, pre_buffer=False).iter_batches(batch_size=256)
        for number, record in enumerate((record for batch in batches for record in batch.to_pylist()), 1):
            yield f"row {number}", record
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
        raise ElfError(f"{path} cannot be read as Parquet: {first_line(error)}") from error
