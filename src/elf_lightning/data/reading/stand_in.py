"""Rows to plan with, in the place of a set that is not downloaded yet."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle, islice
from typing import Any

from elf_lightning.data.layout import Layout
from elf_lightning.data.reading.grammar import Stories
from elf_lightning.data.reading.sources import Example, Source

_LEAST_TOKENS_A_STORY = 20


@dataclass
class StandIn(Source):
    """The quickstart's stories, enough to fill every position of `rows` rows."""

    rows: int
    layout: Layout
    name: str = "stand-in rows"

    def fingerprint(self) -> Any:
        return [self.name, self.rows]

    def examples(self) -> Iterator[Example]:
        stories = cycle(example.target for example in Stories(100).examples())
        for _ in range(self.rows):
            text = " ".join(islice(stories, 1 + self.layout.length // _LEAST_TOKENS_A_STORY))
            yield Example(text if self.layout.has_source else "", f"{text} 1")  # some tasks' answers need a number
