"""Text to token ids and back, for any `tokenizer.json`."""

import hashlib
import json
import re
from collections.abc import Callable, Container, Iterable, Sequence
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import NamedTuple

import tokenizers

from elf_lightning.runtime.errors import ElfError, first_line
from elf_lightning.runtime.hub import load_from_hub
from elf_lightning.tokenizer import definitions, lossless
from elf_lightning.tokenizer.files import read_definition

T5_SMALL = "google-t5/t5-small"
#: The spaces that the authors' version of transformers removes from decoded text, in its order.
_PAPER_STYLE = (" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're")


class SpecialIds(NamedTuple):
    """Three different ids, also where the tokenizer's file names fewer."""

    pad: int
    eos: int
    unk: int


class Tokenizer:
    """A tokenizer in which no text can spell a special token.

    Args:
        definition: The content of a `tokenizer.json`. All else follows from it.

    Attributes:
        stated_size: The number of ids in the definition, without the special tokens that had to be added.
        start_id: The token that the tokenizer puts before a text for its own model, such as BERT's [CLS].
        mask_id: The token that stands for hidden text. Where there is none, it is the unknown token.
        is_lossless: Whether `decode(encode(text))` is `text` for every text.
    """

    def __init__(self, definition: str) -> None:
        self.definition = definition
        self.fingerprint = hashlib.sha256(definition.encode()).hexdigest()
        self._parts, self.stated_size = definitions.read(definition)
        self.special = SpecialIds(*definitions.role_ids(self._parts))
        self.start_id = definitions.start_id(self._parts)
        specials = definitions.specials(self._parts)
        self.mask_id = next((specials[name] for name in definitions.MASK_NAMES if name in specials), self.special.unk)
        self._piece_by_id = definitions.pieces(self._parts)
        self._spellings = lossless.spellings(self._parts)
        self._pads_lines = lossless.pads_lines(self._parts)
        self.is_lossless = self._spellings is not None

    @staticmethod
    @lru_cache(maxsize=8)
    def of(definition: str) -> "Tokenizer":
        """The same object for the same definition, which is slow to parse."""
        return Tokenizer(definition)

    @staticmethod
    def load(name: str) -> "Tokenizer":
        """Read a `tokenizer.json`, or the tokenizer of a folder or a hub model."""
        try:
            return Tokenizer.of(load_from_hub(read_definition, name))
        except Exception as error:  # the hub client and the tokenizers library share no narrower type
            raise ElfError(f"Cannot load the tokenizer '{name}': {first_line(error)}") from error

    def __len__(self) -> int:
        return len(self._piece_by_id)

    def __reduce__(self) -> tuple[Callable[[str], "Tokenizer"], tuple[str]]:
        return Tokenizer.of, (self.definition,)

    @cached_property
    def pieces(self) -> dict[str, int]:
        return {piece: token for token, piece in enumerate(self._piece_by_id)}

    def extends(self, other: "Tokenizer") -> bool:
        """Whether each of `other`'s ids means the same here: this is that tokenizer, or its lossless variant."""
        return self._piece_by_id == other._piece_by_id or self._piece_by_id == other.lossless()._piece_by_id

    def lossless(self) -> "Tokenizer":
        """This tokenizer with the tokens that it needs to keep every character. The known ids stay as they are."""
        return self if self.is_lossless else Tokenizer.of(self._lossless_definition)

    @cached_property
    def _lossless_definition(self) -> str:
        return json.dumps(lossless.made_lossless(self._parts), ensure_ascii=False)

    @cached_property
    def byte_ids(self) -> list[int]:
        """The tokens that spell only a part of a character."""
        spellings = self._spellings or []
        return [token for token, spelled in enumerate(spellings) if spelled.decode(errors="ignore").encode() != spelled]

    def starts_character(self, token: int) -> bool:
        """False where cutting a row before this token would cut a character in two."""
        return not (self._spellings and b"\x80" <= self._spellings[token] < b"\xc0")

    @cached_property
    def token_texts(self) -> list[str]:
        """By id, what each token adds to the text before it. A special token adds nothing."""
        if self._spellings:
            return [spelled.decode(errors="replace") for spelled in self._spellings]
        (word,) = self.encode(["a"])  # decoding strips a text, so each token stands between two words
        alone, twice, *texts = self.decode([word, word + word, *([*word, token, *word] for token in range(len(self)))])
        return [text[len(alone) : len(text) - len(twice) + len(alone)] for text in texts]

    def continuation(self, text: str, tokens: list[int], paper_style: bool = False) -> str:
        """What `tokens` add to `text`. The space before a word is not doubled, and does not start a line."""
        word = self.encode(["a"])[0] if text and not text.endswith("\n") else []
        alone, joined = self.decode([word, word + tokens], paper_style)
        return joined[len(alone) :].lstrip(" " if word and text[-1].isspace() else "")

    def unknown_words(self, rows: Iterable[list[int]], known: Container[int]) -> list[str]:
        """The words in these rows that have a token outside the `known` ones, each once."""
        words: list[list[int]] = []
        for row in rows:
            if not all(token in known for token in row):
                starts = [i for i, token in enumerate(row) if not i or self.token_texts[token][:1].isspace()]
                words += [row[start:end] for start, end in pairwise([*starts, len(row)])]
        texts = self.decode(word for word in words if not all(token in known for token in word))
        return list(dict.fromkeys(text.strip() or text for text in texts))

    def unreadable(self, texts: Iterable[str]) -> str:
        """The characters of these texts that are lost or changed, each once."""
        if self.is_lossless:
            return ""
        characters = sorted({character for text in texts for character in text} - {" "})
        read = self.decode(self.encode(characters))
        return "".join(character for character, text in zip(characters, read, strict=True) if character not in text)

    def encode(self, texts: Sequence[str], inside: bool = False) -> list[list[int]]:
        """The ids of each text, without an EOS.

        The ids of whole lines can be joined. With `inside`, the texts are to follow other tokens on the same line.
        """
        encoder = self._inside_encoder if inside and self._pads_lines else self._encoder
        try:
            return [encoding.ids for encoding in encoder.encode_batch_fast(list(texts), add_special_tokens=False)]
        except TypeError as error:
            if half := re.search("[\ud800-\udfff]", "".join(texts)):
                raise ElfError(f"A text holds {half[0]!a}, which is not a character. Is it UTF-8?") from error
            raise

    def decode(self, rows: Iterable[list[int]], paper_style: bool = False) -> list[str]:
        """The text of each row up to its first EOS, without special tokens.

        `paper_style` removes the spaces before punctuation, as the authors' code does before it scores a text.
        """
        eos, spellings = self.special.eos, self._spellings
        cut = [row[: row.index(eos)] if eos in row else row for row in rows]
        if spellings is None:
            texts = [text.strip() for text in self._decoder.decode_batch(cut, skip_special_tokens=True)]
        else:  # the library would give up a whole run of bytes, such as a Chinese sentence, for one that is wrong
            texts = [b"".join(spellings[token] for token in row).decode(errors="replace") for row in cut]
            if self._pads_lines:
                texts = [text.replace("\n ", "\n").removeprefix(" ") for text in texts]
        for spaced in _PAPER_STYLE if paper_style else ():
            texts = [text.replace(spaced, spaced.strip()) for text in texts]
        return texts

    @cached_property
    def _decoder(self) -> tokenizers.Tokenizer:
        return tokenizers.Tokenizer.from_str(json.dumps(self._parts))

    @cached_property
    def _encoder(self) -> tokenizers.Tokenizer:
        return _new_encoder(self._parts)

    @cached_property
    def _inside_encoder(self) -> tokenizers.Tokenizer:
        return _new_encoder(self._parts | {"normalizer": lossless.PAD_LATER_LINES})


def _new_encoder(parts: definitions.Parts) -> tokenizers.Tokenizer:
    encoder = tokenizers.Tokenizer.from_str(json.dumps(definitions.without_specials(parts)))
    encoder.encode_special_tokens = True
    return encoder
