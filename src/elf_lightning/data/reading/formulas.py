"""The apostrophe that keeps a spreadsheet from running a text as a formula, and that reading takes off again."""

import re

# A text that begins with such an apostrophe itself gets another, so that every text comes back.
_NEEDS_GUARD = re.compile(r"'*\s*[=+\-@]")


class SheetCell(str):
    """A cell of a user's own CSV or TSV. Its number or formula is meant, so it is written back as it was."""


def guarded(text: str) -> str:
    return f"'{text}" if _NEEDS_GUARD.match(text) and not isinstance(text, SheetCell) else text


def unguarded(cell: str) -> str:
    return cell.removeprefix("'") if _NEEDS_GUARD.match(cell) else cell
