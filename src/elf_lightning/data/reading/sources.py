"""What all data is turned into: a stream of examples."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from elf_lightning.data.reading.conversations import Conversation


class Example(NamedTuple):
    """A document, which has only a target, or a pair."""

    source: str
    target: str
    #: The source's and the target's T5 ids, in a set that is tokenised already.
    ids: tuple[list[int], list[int]] | None = None
    #: The break after a document. It is written where another document follows in the same row.
    gap: str = "\n\n"
    #: Where the row is and what is wrong with it, if it cannot be trained on.
    flaw: str = ""
    #: In place of a source. Each of its answers becomes a pair, once the tokenizer is known.
    conversation: Conversation | None = None
    #: Whether such a pair's source had no room for all that came before its question.
    is_shortened: bool = False


def pair(source: str, target: str, source_place: str, target_place: str) -> Example:
    """A pair with one empty side is flawed. One with two is a blank row."""
    if bool(source) == bool(target):
        return Example(source, target)
    flaw = f"{source_place}: the source is missing." if target else f"{target_place}: the target is missing."
    return Example(source, target, flaw=flaw)


class Source:
    """Examples with a name, and a fingerprint that changes whenever they do."""

    name: str
    #: Every example starts a row, instead of being packed after the one before.
    one_per_row = False
    #: What the user should know about how the data was found, such as the files that were skipped.
    notes: Sequence[str] = ()

    @property
    def downloads(self) -> list[str]:
        """The hub sets that reading it downloads."""
        return []

    def fingerprint(self) -> Any:
        raise NotImplementedError

    def examples(self) -> Iterator[Example]:
        """All of them. A source that overrides `shards` needs none."""
        raise NotImplementedError

    def shards(self, first: int) -> Iterator[Iterator[Example]]:
        """The examples in shards, from number `first` on. An interrupted preparation keeps each whole one."""
        if first == 0:
            yield self.examples()
