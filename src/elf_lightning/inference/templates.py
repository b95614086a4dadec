"""Prompts: a user's text with gaps, laid out in a row, and put together again with what a model wrote."""

import re
from dataclasses import dataclass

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
    return _MARK.sub(lambda found: f"{found[1]}\\{found[2]}", text)


def _lengths(mark: str) -> tuple[int, int]:
    found = _GAP.fullmatch(mark)
    if not found or not 1 <= int(found[1]) <= int(found[2] or found[1]):
        raise ElfError(
            f"{_shown(mark)} is no gap. Write <gap:3> for 3 tokens or <gap:2-5> for 2 to 5, and \\<gap:3> for that "
            "very text."
        )
    return int(found[1]), int(found[2] or found[1])


def _shown(text: str) -> str:
    return repr(text if len(text) <= 60 else text[:60] + "…")


@dataclass(frozen=True)
class Prompt:
    """A template with the token ids of its texts."""

    template: Template
    ids: list[list[int]]

    @staticmethod
    def of(text: str, tokenizer: Tokenizer, length: int) -> "Prompt":
        template = Template.parse(text)
        # The space before a word belongs to that word's token, so it is the model's to write.
        last = len(template.texts) - 1
        texts = [own if template.ends and i == last else own.rstrip(" ") for i, own in enumerate(template.texts)]
        ids = [*tokenizer.encode(texts[:1]), *tokenizer.encode(texts[1:], inside=True)]
        given, most = sum(map(len, ids)), sum(high for _, high in template.gaps)
        require(
            given + most + (template.ends or not most) <= length,
            f"The prompt {_shown(text)} leaves no room: it has {given:,} tokens"
            f"{f' and gaps of {most:,}' if most else ''}, and the model's rows have {length:,}.",
        )
        return Prompt(template, ids)

    def lay_out(self, rng: np.random.Generator, eos: int) -> list[int | None]:
        """The start of a row: the given ids, and None where the model writes."""
        row: list[int | None] = [*self.ids[0]]
        for (low, high), ids in zip(self.template.gaps, self.ids[1:], strict=True):
            row += [None] * int(rng.integers(low, high + 1)) + ids
        return row + [eos] * self.template.ends

    def text(self, laid_out: list[int | None], tokens: list[int], tokenizer: Tokenizer, paper_style: bool) -> str:
        """The user's own characters, with what the model wrote between and after them."""
        spans: list[list[int]] = []
        at = len(self.ids[0])
        for ids in self.ids[1:]:
            # Gaps that touch are one span, and so are a last gap and the rest of the row: an EOS ends all of it.
            end = next((i for i in range(at, len(laid_out)) if laid_out[i] is not None), len(tokens))
            spans.append(tokens[at:end])
            at = end + len(ids)
        spans.append([] if self.template.ends else tokens[at:])

        anchor, text = tokenizer.encode(["a"])[0], ""
        for own, span in zip(self.template.texts, spans, strict=True):
            text += own
            # Behind another token, a span shows whether it starts with a space.
            written = tokenizer.decode([anchor + span if text else span], paper_style)[0][1 if text else 0 :]
            text += written.lstrip(" ") if text.endswith(" ") else written
        return text
