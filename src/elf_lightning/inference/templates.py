"""Prompts: a user's text with gaps, laid out in a row, and put together again with what a model wrote."""

import re
from dataclasses import dataclass, replace

import numpy as np

from elf_lightning.runtime.errors import ElfError, require
from elf_lightning.tokenizer import Tokenizer

_MARK = re.compile(r"(\\?)(<gap\b[^<>\\]*>?|<end>)")
_GAP = re.compile(r"<gap:(\d{1,9})(?:-(\d{1,9}))?>")


@dataclass(frozen=True)
class Template:
    """`texts[0]`, `gaps[0]`, `texts[1]` and so on. A gap is its fewest and most tokens.

    Unless the template `ends`, the model goes on after its last text.
    """

    texts: list[str]
    gaps: list[tuple[int, int]]
    ends: bool

    @staticmethod
    def parse(prompt: str) -> "Template":
        parts = _MARK.split(prompt)
        texts, gaps, ends = [parts[0]], [], False
        for escape, mark, after in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
            require(not ends, f"Nothing may follow <end>, in the prompt {_shown(prompt)}.")
            if escape:
                texts[-1] += mark + after
            elif mark == "<end>":
                require(not after.strip(), f"Nothing may follow <end>, in the prompt {_shown(prompt)}.")
                ends = True
            else:
                gaps.append(_lengths(mark))
                texts.append(after)
        return Template(texts, gaps, ends)

    @property
    def is_prefix(self) -> bool:
        return not self.gaps and not self.ends


def literal(text: str) -> str:
    """The prompt that is this very text, even where it looks like a gap."""
    return _MARK.sub(lambda mark: f"{mark[1]}\\{mark[2]}", text)


def without_nul(written: str) -> str:
    """A file that holds a NUL would not be read as text."""
    return written.replace("\0", "\ufffd")


def _lengths(mark: str) -> tuple[int, int]:
    gap = _GAP.fullmatch(mark)
    if not gap or not 1 <= int(gap[1]) <= int(gap[2] or gap[1]):
        raise ElfError(
            f"{_shown(mark)} is no gap. Write <gap:3> for 3 tokens or <gap:2-5> for 2 to 5, and \\<gap:3> for that "
            "very text."
        )
    return int(gap[1]), int(gap[2] or gap[1])


def _shown(text: str) -> str:
    return repr(text if len(text) <= 60 else text[:60] + "…")


@dataclass(frozen=True)
class Prompt(Template):
    """A template with the token ids of its texts."""

    ids: list[list[int]]

    @staticmethod
    def of(text: str, tokenizer: Tokenizer, length: int) -> "Prompt":
        template = Template.parse(text)
        # The space before a word belongs to that word's token, so it is the model's to write.
        last = len(template.texts) - 1
        texts = [part if template.ends and i == last else part.rstrip(" ") for i, part in enumerate(template.texts)]
        ids = [*tokenizer.encode(texts[:1]), *tokenizer.encode(texts[1:], inside=True)]
        given, most = sum(map(len, ids)), sum(high for _, high in template.gaps)
        require(
            given + max(most, 1) + template.ends <= length,
            f"The prompt {_shown(text)} leaves no room: it has {given:,} tokens"
            f"{f' and gaps of {most:,}' if most else ''}, and the model's rows have {length:,}.",
        )
        return Prompt(template.texts, template.gaps, template.ends, ids)

    def with_gaps_drawn(self, rng: np.random.Generator) -> "Prompt":
        """The prompt of one sample, in which each gap has one length."""
        lengths = [int(rng.integers(low, high + 1)) for low, high in self.gaps]
        return replace(self, gaps=[(length, length) for length in lengths])

    def extended(self, text: str, token: int) -> "Prompt":
        *texts, last = self.texts
        return replace(self, texts=[*texts, last + text], ids=[*self.ids[:-1], [*self.ids[-1], token]])

    def row(self) -> list[int | None]:
        """The given ids, and None where the model writes."""
        row: list[int | None] = [*self.ids[0]]
        for (_, length), ids in zip(self.gaps, self.ids[1:], strict=True):
            row += [None] * length + ids
        return row

    def text(self, tokens: list[int], tokenizer: Tokenizer, paper_style: bool) -> str:
        """The user's own characters, with what the model wrote between and after them."""
        eos = tokenizer.special.eos
        text, start, end = self.texts[0], len(self.ids[0]), len(self.ids[0])
        for (_, length), typed, ids in zip(self.gaps, self.texts[1:], self.ids[1:], strict=True):
            end += length
            if typed:  # gaps that touch are one span
                span, end = tokens[start:end], end + len(ids)
                written = without_nul(tokenizer.continuation(text, span, paper_style))
                text += (written.rstrip(" ") if typed.startswith(" ") else written) + typed
                start = start + span.index(eos) if eos in span and not ids else end  # only given tokens outlast an EOS
        rest = tokens[start : end if self.ends else None]
        return text + without_nul(tokenizer.continuation(text, rest, paper_style))
