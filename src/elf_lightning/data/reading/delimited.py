"""CSV and TSV files as people and spreadsheets save them."""

import csv
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice, tee
from pathlib import Path

from elf_lightning.data.reading.columns import GENERATED, fold, match, missing_column, unused_name
from elf_lightning.data.reading.formulas import SheetCell, unguarded
from elf_lightning.data.reading.lines import read_lines, suffix_of, too_long
from elf_lightning.runtime.errors import ElfError, require
from elf_lightning.runtime.limits import ROW_CHARACTERS

_HEADER_WITHIN = 50  # lines: room for a title and notes above the header
_NO_DELIMITER = "\udfff"  # half of a surrogate pair, which no text holds
#: Its line, the delimiter and the names. In a file without a header the line is 0, and the names are 1, 2 and so on.
_Header = tuple[int, str, list[str]]


class _BrokenQuotes(ElfError):
    pass


def read_delimited(
    path: Path,
    columns: Sequence[str],
    guarded: bool = False,
    whole: bool = False,
    optional: Sequence[str] = (),
    keeps_seams: bool = False,
) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield (where, the wanted cells) for each row. A blank line is a row only where the table has one column.

    Args:
        guarded: Take off the apostrophe before a formula in any column, and not only in `generated`.
        whole: As for `read_table`.
        optional: Further columns to give, where the file has them.
        keeps_seams: Take a repeated header for a row if a BOM comes before it.
    """
    header_line, delimiter, header = _find_header(path, columns)
    columns = [*columns, *(column for column in optional if fold(column) in map(fold, header))]
    places = {column: header.index(match(header, column, f"{path}, line {header_line}") or "") for column in columns}
    width = max(i for i, name in enumerate(header) if name) + 1
    if whole:
        places = {}
        for i, name in enumerate(header[:width]):
            places[SheetCell(unused_name(name, places))] = i
    # A spreadsheet that separates by semicolons leaves commas bare, and a single column does not show its separator.
    if len(header) == 1 and not _is_one_column(path, header_line, delimiter):
        delimiter = _NO_DELIMITER
    quoted = delimiter != "\t" or _is_quoted_tsv(path, header_line, len(header))
    blank_lines: list[int] = []
    for line, row, typed in _rows(path, header_line, delimiter, quoted):
        cells = [cell.strip() for cell in row]
        unmarked = (
            cells if keeps_seams else [*(cell.removeprefix("\ufeff").strip('"') for cell in cells[:1]), *cells[1:]]
        )
        if header_line and header in (cells, unmarked):  # joined files repeat their header, and its BOM
            continue
        if not any(cells):
            if len(cells) > 1 or width == 1:
                blank_lines.append(line)
            if row != [""]:  # only a cell that is written as "" counts at the file's end too
                continue
        yield from ((f"line {blank}", dict.fromkeys(places, "")) for blank in blank_lines)
        blank_lines.clear()
        if not any(cells):
            continue
        if len(cells) < width or any(cells[width:]):
            raise ElfError(
                f"{path}, line {line}: this row has {len(cells)} cells, but the table has {width} columns. "
                f"Is one missing, or does a text hold a {delimiter!r} without quotes around it?"
            )
        texts = {
            name: SheetCell(row[i]) if whole else _text(row[i], name, typed, guarded) for name, i in places.items()
        }
        yield f"line {line}", texts


def _text(cell: str, column: str, typed_row: str, guarded: bool) -> str:
    """Spaces around a cell are layout. Those of a cell of several lines, or of a quoted output, belong to its text."""
    is_output = fold(column) == GENERATED
    keeps_spaces = "\n" in cell.strip() or (is_output and '"' + cell.replace('"', '""') + '"' in typed_row)
    text = cell if keeps_spaces else cell.strip()
    return unguarded(text) if guarded or is_output else text


def _delimiters(path: Path) -> str:
    return "\t,;|" if suffix_of(path) == ".tsv" else ",;\t|"


def _find_header(path: Path, columns: Sequence[str]) -> _Header:
    """The first line that names all columns, with the delimiter under which it does."""
    csv.field_size_limit(ROW_CHARACTERS)
    by_number = all(map(str.isdecimal, columns))
    wanted, candidates = {fold(column) for column in columns}, []
    for number, line in enumerate(islice(read_lines(path), _HEADER_WITHIN), 1):
        for delimiter in _delimiters(path):
            cells = [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]
            if wanted <= set(map(fold, cells)) and (not by_number or all(map(str.isdecimal, filter(None, cells)))):
                return number, delimiter, cells
            if any(cells):
                candidates.append((number, [cell for cell in cells if cell]))
        if by_number and candidates:  # further down, numbers are data
            return _numbered_header(path, columns)
    require(candidates, f"{path} is empty.")
    # The likeliest header names some of the columns, else it is the first line of several cells.
    number, cells = max(candidates, key=lambda c: (len(wanted & set(map(fold, c[1]))), len(c[1]) > 1, -c[0]))
    absent = next(column for column in columns if fold(column) not in map(fold, cells))
    example = "--data.source_column 1 --data.target_column 2" if len(columns) == 2 else "1"
    require(
        len(columns) < 2 or any(len(row) > 1 for _, row in candidates),
        f"{path} has one text a line, and a pair needs two. Name the file of its targets with --data.train_targets, "
        "--data.validation_targets or --data.test_targets.",
    )
    raise ElfError(
        f"{missing_column(f'{path}, line {number}', absent, cells)} "
        f"If the file has no header, give each column by its number, as in {example}."
        + (" If it holds only sources, name their targets as in --data.test_targets FILE." if len(columns) == 2 else "")
    )


def _numbered_header(path: Path, columns: Sequence[str]) -> _Header:
    """Takes the delimiter that splits the first rows most evenly into enough cells."""
    numbers, lines = list(map(int, columns)), list(islice(read_lines(path), _HEADER_WITHIN))
    require(min(numbers) >= 1, f"{path} has no column 0. Columns are counted from 1.")
    choices = []
    for delimiter in _delimiters(path) if suffix_of(path) == ".csv" else "\t,;|":
        rows = csv.reader(
            lines, delimiter=delimiter, quoting=csv.QUOTE_NONE if delimiter == "\t" else csv.QUOTE_MINIMAL
        )
        widths = [len(row) for row in rows if "".join(row).strip()]
        if widths and widths[0] >= max(numbers):
            even = widths.count(widths[0]) / len(widths)
            choices.append(((even, widths[0] > 1), (0, delimiter, [str(i + 1) for i in range(widths[0])])))
    require(choices, f"{path} has no column {max(numbers)}: its first row has fewer cells.")
    return max(choices, key=lambda choice: choice[0])[1]


def _is_one_column(path: Path, header_line: int, delimiter: str) -> bool:
    with suppress(_BrokenQuotes):
        return not any("".join(cells[1:]).strip() for _, cells, _ in _rows(path, header_line, delimiter, True))
    return True


def _is_quoted_tsv(path: Path, header_line: int, width: int) -> bool:
    """Spreadsheets quote cells in a TSV, and scripts do not. A file is of the first kind if all its quotes pair up."""
    suspect = None
    try:
        for line, cells, typed in _rows(path, header_line, "\t", quoted=True):
            spans = suspect is None and any("\t" in cell and "\n" in cell for cell in cells)
            if spans and all(part.count("\t") == width - 1 for part in typed.split("\n") if part.strip()):
                suspect = line
    except _BrokenQuotes:
        return False
    require(
        suspect is None,
        f"{path}, line {suspect}: a quotation mark opens a cell that spans tabs and lines. That may be one cell, or "
        "several rows whose text has quotation marks. Save the file as CSV or JSON Lines.",
    )
    return True


def _rows(path: Path, header_line: int, delimiter: str, quoted: bool) -> Iterator[tuple[int, list[str], str]]:
    """Each row's first line, its cells, and its text in the file."""
    lines, again = tee(islice(read_lines(path), header_line, None))
    reader = csv.reader(
        lines,
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=delimiter != "\t",
        strict=True,
    )
    line = header_line + 1
    try:
        for cells in reader:
            next_line = header_line + reader.line_num + 1
            yield line, cells, "".join(islice(again, next_line - line))
            line = next_line
    except csv.Error as error:
        if "field limit" in str(error):
            raise _BrokenQuotes(f"{too_long(f'{path}, line {line}')} Is a quotation mark left open?") from error
        raise _BrokenQuotes(f"{path}, line {line}: the quotation marks of this row do not pair up.") from error
