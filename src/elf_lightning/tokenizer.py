"""Text to T5 token ids and back."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

import tokenizers

from elf_lightning.errors import ElfError, first_line, require

T5_SMALL = "google-t5/t5-small"
PAD, EOS, UNK = 0, 1, 2


class SpecialIds(NamedTuple):
    pad: int
    eos: int
    unk: int


class Tokenizer:
    """A T5-family tokenizer in which no text can spell a special token.

    Args:
        definition: The content of a `tokenizer.json`.
    """

    def __init__(self, definition: str) -> None:
        self.definition = definition

    @staticmethod
    def load(name: str) -> "Tokenizer":
        """Read the `tokenizer.json` of a folder or a hub model."""
        from huggingface_hub import hf_hub_download

        try:
            path = (
                Path(name, "tokenizer.json") if Path(name).is_dir() else Path(hf_hub_download(name, "tokenizer.json"))
            )
            tokenizer = Tokenizer(path.read_text(encoding="utf-8"))
            specials = [tokenizer._stock.id_to_token(token) for token in (PAD, EOS, UNK)]
        except Exception as error:  # the hub client and the tokenizers library share no narrower type
            raise ElfError(f"Cannot load the tokenizer '{name}': {first_line(error)}") from error
        require(
            specials == ["<pad>", "</s>", "<unk>"],
            f"The tokenizer '{name}' does not fit a T5 encoder: its ids 0, 1 and 2 are {specials}, "
            "not <pad>, </s> and <unk>.",
        )
        return tokenizer

    def __len__(self) -> int:
        return self._stock.get_vocab_size()

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return Tokenizer, (self.definition,)

    @cached_property
    def fingerprint(self) -> str:
        return hashlib.sha256(self.definition.encode()).hexdigest()

    @property
    def special(self) -> SpecialIds:
        return SpecialIds(PAD, EOS, UNK)

    @cached_property
    def pieces(self) -> dict[str, int]:
        return self._stock.get_vocab()

    def has_pieces_of(self, other: "Tokenizer") -> bool:
        return self.definition == other.definition or self.pieces == other.pieces

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """The ids of each text, without an EOS."""
        encodings = _literal(self.definition).encode_batch_fast(list(texts), add_special_tokens=False)
        return [encoding.ids for encoding in encodings]

    def decode(self, rows: Iterable[list[int]]) -> list[str]:
        """The text of each row up to its first EOS, without special tokens."""
        cut = [row[: row.index(EOS)] if EOS in row else row for row in rows]
        return [text.strip() for text in self._stock.decode_batch(cut, skip_special_tokens=True)]

    @property
    def _stock(self) -> tokenizers.Tokenizer:
        return _parse(self.definition)


@lru_cache(maxsize=4)
def _parse(definition: str) -> tokenizers.Tokenizer:
    return tokenizers.Tokenizer.from_str(definition)


@lru_cache(maxsize=4)
def _literal(definition: str) -> tokenizers.Tokenizer:
    """The tokenizer with its special tokens out of reach, so that `</s>` in a text is spelled out."""
    parts = json.loads(definition)
    specials = {token["content"] for token in parts["added_tokens"] if token["special"]}
    parts["added_tokens"] = [token for token in parts["added_tokens"] if not token["special"]]
    # They are pieces of the vocabulary too. Text is split at spaces first, so a piece with a space never matches.
    parts["model"]["vocab"] = [[f" {piece}" if piece in specials else piece, s] for piece, s in parts["model"]["vocab"]]
    return tokenizers.Tokenizer.from_str(json.dumps(parts | {"truncation": None, "padding": None}))
