"""Writing records as CSV, TSV, JSON Lines or Parquet. No text becomes a formula, and `read_texts` gives it back."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from elf_lightning.data.reading.formulas import guarded
from elf_lightning.data.reading.lines import COMPRESSIONS, json_line
from elf_lightning.data.reading.tables import JSON_SUFFIXES, is_table
from elf_lightning.runtime.atomic import replacing
from elf_lightning.runtime.errors import require

Record = Mapping[str, Any]


def writes_table(path: Path | None) -> bool:
    """Whether an output of this name is a table. Any other, and standard output, gets one text on each line."""
    require(not path or path.suffix.lower() not in COMPRESSIONS, f"Cannot write {path}: outputs are not compressed.")
    return path is not None and is_table(path)


def require_table_name(path: Path) -> None:
    require(writes_table(path), f"Cannot write {path}: a table's name ends in .csv, .tsv, .jsonl or .parquet.")


def write_table(path: Path, records: Sequence[Record]) -> None:
    """Write a whole table, of the kind that its name says. A crash leaves any earlier file."""
    require_table_name(path)
    with replacing(path) as file, table_writer(file, path.suffix, columns_of(records)) as write:
        write(records)


def columns_of(records: Iterable[Record]) -> list[str]:
    return list(dict.fromkeys(name for record in records for name in record))


@contextmanager
def table_writer(
    file: BinaryIO, suffix: str, columns: Sequence[str], arrow_types: Record | None = None
) -> Iterator[Callable[[Sequence[Record]], object]]:
    """Yield a function that adds records. Parquet is written at the end, after an error too.

    Args:
        arrow_types: For Parquet, the types of the columns that are not to be told from their values.
    """
    suffix = suffix.lower()
    if suffix in JSON_SUFFIXES:
        yield lambda records: file.write("".join(map(json_line, records)).encode(errors="backslashreplace"))
    elif suffix == ".parquet":
        records: list[Record] = []
        try:
            yield records.extend
        finally:
            if records:
                _write_parquet(file, records, columns, arrow_types or {})
    else:
        # It waits for the first records, so that a job which fails at once leaves nothing.
        header: list[list[Any]] = [list(columns)]

        def write(records: Sequence[Record]) -> None:
            rows = [*header, *([record.get(name) for name in columns] for record in records)]
            file.write(spreadsheet(rows, "\t" if suffix == ".tsv" else ",").encode(errors="backslashreplace"))
            header.clear()

        yield write


def spreadsheet(rows: Iterable[Iterable[Any]], delimiter: str = ",") -> str:
    """CSV. Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    # The csv module leaves these bare: outer spaces, which readers drop, and what some take to end a cell.
    file, fragile = io.StringIO(), re.compile(r"^\s|\s$|\r" + r"|[\t;]" * (delimiter == ","))
    for row in rows:
        cells = [guarded(cell) if isinstance(cell, str) else _flat(cell) for cell in row]
        is_fragile = any(isinstance(cell, str) and fragile.search(cell) for cell in cells)
        quoting: Any = csv.QUOTE_ALL if is_fragile else csv.QUOTE_MINIMAL
        csv.writer(file, delimiter=delimiter, lineterminator="\n", quoting=quoting).writerow(cells)
    return file.getvalue()


def _flat(value: Any) -> Any:
    return json.dumps(value, ensure_ascii=False, default=str) if isinstance(value, list | dict) else value


def _write_parquet(file: BinaryIO, records: Sequence[Record], columns: Sequence[str], arrow_types: Record) -> None:
    import pyarrow as pa
    from pyarrow import parquet

    def column(name: str) -> Any:
        values = [record.get(name) for record in records]
        try:
            array = pa.array(values, arrow_types.get(name))
            parquet.write_table(pa.table({name: array[:0]}), io.BytesIO())  # Parquet lacks some of Arrow's types
            return array
        except (pa.ArrowException, OverflowError, UnicodeError):  # JSON may mix types in a column, and Parquet may not
            texts = (None if value is None else str(_flat(value)) for value in values)
            return pa.array([text and text.encode(errors="backslashreplace") for text in texts], pa.string())

    parquet.write_table(pa.table({name: column(name) for name in columns}), file)
