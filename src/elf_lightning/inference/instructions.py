"""What a model of instructions is asked, written out by its template."""

import warnings
from collections.abc import Iterable, Mapping, Set
from math import isnan
from pathlib import Path
from typing import Any

from elf_lightning.data.layout import Layout
from elf_lightning.data.reading.conversations import Conversation, is_message
from elf_lightning.data.reading.tables import arrow_types, read_table
from elf_lightning.data.reading.texts import TextRows
from elf_lightning.data.template import OPTIONAL_COLUMNS, SourceTemplate, Verbatim
from elf_lightning.inference.requests import as_texts
from elf_lightning.runtime.errors import require
from elf_lightning.tokenizer import Tokenizer

#: Texts. For a model of instructions, also messages and mappings.
Sources = str | Mapping[str, Any] | Iterable[Any]


def as_sources(given: Any, tokenizer: Tokenizer, layout: Layout) -> list[str]:
    """As `as_texts`. A model with a template also takes lists of messages and mappings of its columns, or one such."""
    if layout.template is None:
        return as_texts(given)
    items: list[Any]
    if isinstance(given, Mapping):
        items = [[given] if is_message(given) else given]
    elif hasattr(given, "columns") and hasattr(given, "to_numpy"):  # a data frame, whose empty cells may be NaN
        rows = ([None if isinstance(cell, float) and isnan(cell) else cell for cell in row] for row in given.to_numpy())
        items = [dict(zip(given.columns, row, strict=True)) if len(row) > 1 else row[0] for row in rows]
    elif isinstance(given, Iterable) and not isinstance(given, str | bytes | Set):
        items = list(given)
        items = [items] if any(map(is_message, items)) else items
    else:
        items = as_texts(given)
    return _written(((f"Source {number}", item) for number, item in enumerate(items)), tokenizer, layout)


def read_instructions(table: Path, tokenizer: Tokenizer, layout: Layout) -> TextRows:
    """The rows of a table that has the template's columns, or messages."""
    columns = SourceTemplate(layout.template or "").columns
    records = read_table(table, columns, guarded=True, optional=OPTIONAL_COLUMNS)
    sources = _written(((f"{table}, {where}", record) for where, record in records), tokenizer, layout)
    return TextRows(sources, [record for _, record in read_table(table, columns, whole=True)], arrow_types(table))


def _written(items: Iterable[tuple[str, Any]], tokenizer: Tokenizer, layout: Layout) -> list[str]:
    """Each item comes after its place, which an error names."""
    template, shortened = SourceTemplate(layout.template or ""), 0
    sources: list[str] = []
    for place, item in items:
        if isinstance(item, str):
            source = item if isinstance(item, Verbatim) else template.question(item)
        else:
            conversation = _conversation(template, item, place)
            ((source, is_cut),) = conversation.sources([len(conversation.answers)], tokenizer, layout.source_length)
            shortened += is_cut
        sources.append(Verbatim(source))
    if shortened:
        limit = f"the model's {layout.source_length} tokens"
        warnings.warn(f"{shortened} of {len(sources)} conversations lost their oldest turns to {limit}.", stacklevel=2)
    return sources


def _conversation(template: SourceTemplate, item: Any, place: str) -> Conversation:
    record = item if isinstance(item, Mapping) else {"messages": item}
    conversation = template.of_messages(record, template.columns, place) or template.of_cells(record, place)
    require(len(conversation.questions) > len(conversation.answers), f"{place}: the user must speak last.")
    return conversation
