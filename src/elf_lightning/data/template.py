"""How an instruction, a conversation or a table's row is written as a source. Training and sampling share it."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from elf_lightning.data.reading.columns import fold, has_columns, match, pick
from elf_lightning.data.reading.conversations import BadConversation, Conversation
from elf_lightning.runtime.errors import require

INSTRUCTION = "instruction"
#: The columns that a row may have beside those of the template.
INPUT, SYSTEM = OPTIONAL_COLUMNS = ("input", "system")
_MESSAGES = ("messages", "conversations", "conversation")
_ESCAPES = {"{{": "{", "}}": "}", r"\n": "\n", r"\\n": r"\n"}
_MARK = re.compile(r"(\{\{|\}\}|\\\\n|\\n|\{[^{}]+\}|[{}])")


class Verbatim(str):
    """A source that is written out already, so that no template applies to it."""


class SourceTemplate:
    """Text with columns in braces. A name is only ever looked up among a row's columns, and a cell is never parsed."""

    def __init__(self, text: str) -> None:
        self.text, self._parts = text, _MARK.split(text)
        marks = self._parts[1::2]
        require(
            not {"{", "}"} & set(marks),
            f"The template {text!r:.80} has a brace without a partner. Write {{{{ or }}}} for a brace itself.",
        )
        self.columns = list(dict.fromkeys(mark[1:-1].strip() for mark in marks if mark not in _ESCAPES))
        require(self.columns, f"The template {text!r:.80} names no column. Write one in braces, such as {{question}}.")

    def fill(self, cells: Sequence[str]) -> str:
        """With a text for each column. Blank cells give no source."""
        values, parts = dict(zip(self.columns, cells, strict=True)), list(self._parts)
        parts[1::2] = (_ESCAPES.get(mark) or values[mark[1:-1].strip()] for mark in parts[1::2])
        return "".join(parts) if any(map(str.strip, cells)) else ""

    def question(self, text: str) -> str:
        require(
            len(self.columns) == 1,
            f"The template has the columns {', '.join(self.columns)}, which a single text cannot fill. "
            "Give a table with these columns, or from Python a mapping.",
        )
        return self.fill([text])

    def of_messages(self, record: Mapping[str, Any], columns: Sequence[str], place: str) -> Conversation | None:
        """None unless the row has messages and lacks one of `columns`."""
        column = next(filter(None, (match(list(record), name, place) for name in _MESSAGES)), None)
        if column is None or has_columns(record, columns):
            return None
        if len(self.columns) > 1:
            raise BadConversation(f"{place}: messages need a template with one column, and not {self.text!r:.80}.")
        return Conversation.of(record[column], self._optional(record, SYSTEM, place), self.question, place)

    def of_cells(self, record: Mapping[str, Any], place: str) -> Conversation:
        """Alpaca's `input` follows its `instruction`, unless the template has a place for it."""
        cells = pick(record, self.columns, place)
        if list(map(fold, self.columns)) == [INSTRUCTION]:
            cells = ["\n\n".join(filter(None, [*cells, self._optional(record, INPUT, place)]))]
        question = self.fill(cells)
        return Conversation(self._optional(record, SYSTEM, place) if question else "", [question], [])

    def _optional(self, record: Mapping[str, Any], column: str, place: str) -> str:
        is_unplaced = has_columns(record, [column]) and column not in map(fold, self.columns)
        return pick(record, [column], place)[0] if is_unplaced else ""
