"""CSV and TSV files as people and spreadsheets save them."""

import csv
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from elf_lightning.data.columns import fold, match, missing_column
from elf_lightning.data.lines import read_lines, too_long
from elf_lightning.errors import ElfError, require
from elf_lightning.limits import ROW_CHARACTERS

_HEADER_WITHIN = 50  # lines: room for a title and notes above the header


class _BrokenQuotes(ElfError):
    pass


def read_delimited(path: Path, columns: Sequence[str]) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield (where, the wanted cells) for each row that is not blank."""
    header_line, delimiter, header = _find_header(path, columns)
    places = {column: header.index(match(header, column, f"{path}, line {header_line}") or "") for column in columns}
    width = max(i for i, name in enumerate(header) if name) + 1
    quoted = delimiter != "\t" or _is_quoted_tsv(path, header_line)
    for line, cells in _rows(path, header_line, delimiter, quoted):
        cells = [cell.strip() for cell in cells]
        if not any(cells) or cells == header:  # joined files repeat their header
            continue
        require(
            len(cells) >= width and not any(cells[width:]),
            f"{path}, line {line}: this row has {len(cells)} cells, but the header has {width}. "
            f"Is one missing, or does a text hold a {delimiter!r} without quotes around it?",
        )
        yield f"line {line}", {column: cells[place] for column, place in places.items()}


def _find_header(path: Path, columns: Sequence[str]) -> tuple[int, str, list[str]]:
    """The first line that names all columns, with the delimiter under which it does."""
    csv.field_size_limit(ROW_CHARACTERS)
    delimiters = "\t,;|" if path.suffix.lower() == ".tsv" else ",;\t|"
    wanted, candidates = {fold(column) for column in columns}, []
    for number, line in enumerate(islice(read_lines(path), _HEADER_WITHIN), 1):
        for delimiter in delimiters:
            cells = [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]
            if wanted <= set(map(fold, cells)):
                return number, delimiter, cells
            if any(cells):
                candidates.append((number, [cell for cell in cells if cell]))
    require(candidates, f"{path} is empty.")
    # The likeliest header names some of the columns, else it is the first line of several cells.
    number, cells = max(candidates, key=lambda c: (len(wanted & set(map(fold, c[1]))), len(c[1]) > 1, -c[0]))
    absent = next(column for column in columns if fold(column) not in map(fold, cells))
    raise missing_column(f"{path}, line {number}", absent, cells)


def _is_quoted_tsv(path: Path, header_line: int) -> bool:
    """Spreadsheets quote cells in a TSV, and scripts do not. A file is of the first kind if all its quotes pair up."""
    suspect = None
    try:
        for line, cells in _rows(path, header_line, "\t", quoted=True):
            if suspect is None and any("\t" in cell and "\n" in cell for cell in cells):
                suspect = line
    except _BrokenQuotes:
        return False
    require(
        suspect is None,
        f"{path}, line {suspect}: a quotation mark opens a cell that spans tabs and lines. That may be one cell, or "
        "several rows whose text has quotation marks. Save the file as CSV or JSON Lines.",
    )
    return True


def _rows(path: Path, header_line: int, delimiter: str, quoted: bool) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(
        islice(read_lines(path), header_line, None),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=delimiter != "\t",
        strict=True,
    )
    line = header_line + 1
    try:
        for cells in reader:
            yield line, cells
            line = header_line + reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            raise _BrokenQuotes(f"{too_long(path, f'line {line}')} Is a quotation mark left open?") from error
        raise _BrokenQuotes(f"{path}, line {line}: the quotation marks of this row do not pair up.") from error
