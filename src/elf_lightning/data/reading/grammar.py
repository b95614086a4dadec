"""Short stories from a small grammar, and the parser that tells whether a text is one.

A story agrees with itself over a distance: the pronouns follow the name, and the name and the object come back.
"""

import random
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from elf_lightning.data.reading.sources import Example, Source

_HER, _HIM = ("Anna", "Mary", "Emma", "Alice", "Sarah", "Kate"), ("Tom", "Ben", "Jack", "Sam", "Peter", "David")
_WORDS = {
    "name": _HER + _HIM,
    "got": ("found", "bought", "saw", "made"),
    "adjective": ("red", "blue", "green", "small", "big", "new", "heavy", "strange"),
    "thing": ("ball", "book", "key", "box", "ring", "cup", "coin", "lamp", "map", "bell", "drum", "stone"),
    "place": ("park", "garden", "forest", "kitchen", "market", "village", "library", "shop"),
    "friend": ("mother", "father", "sister", "brother", "teacher", "friend"),
    "ending": ("kept", "lost", "sold", "dropped", "cleaned", "painted"),
}
_STORY = "{name} {got} the {adjective} {thing} in the {place}. {he} showed it to {his} {friend}. Then {name} {ending} the {thing}."  # noqa: E501


def _tell(words: dict[str, str]) -> str:
    he, his = ("She", "her") if words["name"] in _HER else ("He", "his")
    return _STORY.format(**words, he=he, his=his)


def is_valid(text: str) -> bool:
    """Whether the grammar tells exactly this story."""
    tokens = re.findall(r"\w+", text)
    words = {slot: next((token for token in tokens if token in choices), "") for slot, choices in _WORDS.items()}
    return all(words.values()) and text == _tell(words)


def valid_share(texts: Sequence[str]) -> float:
    return sum(map(is_valid, texts)) / len(texts)


@dataclass
class Stories(Source):
    """`count` different stories, of the 1.3 million that the grammar has."""

    count: int
    name: str = "stories"
    one_per_row = True

    def fingerprint(self) -> Any:
        return [self.count, _STORY, _WORDS]

    def examples(self) -> Iterator[Example]:
        rng = random.Random(0)
        told: set[str] = set()
        while len(told) < self.count:
            story = _tell({slot: choices[int(rng.random() * len(choices))] for slot, choices in _WORDS.items()})
            if story not in told:
                told.add(story)
                yield Example("", story)
