"""What an evaluation samples for, and the real text that it holds the samples against."""

from dataclasses import dataclass

from elf_lightning.data.modules import RowDataModule
from elf_lightning.errors import require

_TEXT_SAMPLES = 1000


@dataclass(frozen=True)
class Examples:
    """`count` samples are due. For a model that takes sources, `pairs` holds the [source, reference] of each."""

    count: int
    pairs: list[list[str]] | None
    real: list[str]

    @staticmethod
    def of(data: RowDataModule, split: str, count: int | None) -> "Examples":
        """Without a `count`, the paper's: every pair, or 1,000 texts."""
        if data.layout.has_source:
            pairs = data.rows(split).texts()[:count]
            require(pairs, f"There are no {split} pairs. Name some with --data.{split}.")
            require(
                all(reference for _, reference in pairs), f"The {split} set lacks the raw `input` and `target` texts."
            )
            return Examples(len(pairs), pairs, [reference for _, reference in pairs])
        count = count or _TEXT_SAMPLES
        if not data.is_prepared(split):
            return Examples(count, None, [])
        # Real rows pass through the tokenizer as samples do, so both have the same length and lack the same characters.
        rows = data.rows(split)
        spread = sorted({i * len(rows) // count for i in range(count)}) if len(rows) else []
        return Examples(count, None, data.tokenizer.decode(rows[i][1].tolist() for i in spread))


def data_name(data: RowDataModule, split: str) -> str | None:
    """What tells this split's data from any other: its hub name, or else the digest of its rows."""
    return data.name_of(split)
