"""Token healing: a prompt's last token may grow, so that "a do" can go on as "a dog" and "a dog " as "a dog ran"."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from elf_lightning.core.family import RULED_OUT, Family
from elf_lightning.core.network import TokenNetwork
from elf_lightning.core.passes import counting_passes
from elf_lightning.core.randomness import Rngs
from elf_lightning.core.sampling import BaseSampler
from elf_lightning.data.layout import Layout
from elf_lightning.inference.requests import Request, RequestRows
from elf_lightning.inference.templates import Prompt
from elf_lightning.tokenizer import Tokenizer


@dataclass(frozen=True)
class OpenEnd:
    """The end of a prompt, where it may grow.

    Attributes:
        stem: The prompt without its last token, or its last two. Its text is still whole.
        typed: The characters that were taken off.
        choices: The tokens that begin with them.
        last_token: The first token that was taken off. A final space has none.
    """

    stem: Prompt
    typed: str
    choices: list[int]
    last_token: int | None


class Healer:
    """Draws the last token of each prompt anew, among those that begin with its characters.

    That comes before sampling, so that a family which writes all positions at once knows the token too.
    """

    def __init__(self, family: Family, network: TokenNetwork, tokenizer: Tokenizer, layout: Layout) -> None:
        self.family, self.network, self.tokenizer, self.layout = family, network, tokenizer, layout
        self._beginning_with: dict[str, list[int]] = {}

    @cached_property
    def classes(self) -> dict[int, int]:
        """For each token that the network can write."""
        return {token: i for i, token in enumerate(self.network.token_ids.tolist()) if token < len(self.tokenizer)}

    def open_end(self, prompt: Prompt | None, from_space: bool = False) -> OpenEnd | None:
        """`from_space` opens the last two tokens, where the first is a space: " " and "r" may become " red"."""
        if prompt is None or prompt.ends:
            return None
        text, ids, texts = prompt.texts[-1], prompt.ids[-1], self.tokenizer.token_texts
        if from_space:
            typed = "".join(texts[token] for token in ids[-2:])
            if len(ids) < 2 or texts[ids[-2]] != " " or not f" {text}".endswith(typed):
                return None
            stem, last = replace(prompt, ids=[*prompt.ids[:-1], ids[:-2]]), ids[-2]
        elif text.endswith(" ") and len(prompt.row()) + 1 < self.layout.length:
            stem, typed, last = prompt, " ", None
        elif ids and (spelled := texts[ids[-1]].lstrip(" ")) and text.endswith(spelled):
            stem, typed, last = replace(prompt, ids=[*prompt.ids[:-1], ids[:-1]]), texts[ids[-1]], ids[-1]
        else:  # a gap, a part of a character, or what the tokenizer does not keep
            return None
        if typed not in self._beginning_with:
            longer = (token for token in self.classes if texts[token].startswith(typed))
            self._beginning_with[typed] = [token for token in longer if not {"\ufffd", "\0"} & set(texts[token])]
        others = [token for token in self._beginning_with[typed] if token != last]
        staying = [last] if last is not None and (last in self.classes or self.family.reads_any_token) else []
        return OpenEnd(stem, typed, staying + others, last) if others else None

    def heal(self, requests: Sequence[Request], sampler: BaseSampler, rngs: Rngs) -> tuple[list[Request], list[float]]:
        """The requests with their last tokens drawn, and the passes that each has taken."""
        requests, first = self._heal(requests, sampler, rngs, from_space=True)
        requests, second = self._heal(requests, sampler, rngs, from_space=False)
        return requests, [sum(passes) for passes in zip(first, second, strict=True)]

    def _heal(
        self, requests: Sequence[Request], sampler: BaseSampler, rngs: Rngs, from_space: bool
    ) -> tuple[list[Request], list[float]]:
        ends = {i: end for i, request in enumerate(requests) if (end := self.open_end(request.prompt, from_space))}
        tokens, passes = {i: end.choices[0] for i, end in ends.items()}, [0.0] * len(requests)
        if rows := [i for i, end in ends.items() if len(end.choices) > 1]:
            stems = [ends[i].stem for i in rows]
            given = RequestRows([Request(prompt=stem) for stem in stems], rows, self.tokenizer, self.layout).batch
            where = torch.arange(self.layout.length) == torch.tensor([[len(stem.row())] for stem in stems])
            with counting_passes(self.network, len(rows)) as counter:
                logits = self.family.token_logits(self.network, given, where, sampler, [rngs[i] for i in rows])
            for i, log_p, taken in zip(rows, logits.log_softmax(-1).cpu(), counter.passes(), strict=True):
                tokens[i], passes[i] = self._choose(ends[i], log_p, sampler, rngs[i]), taken
        healed = list(requests)
        for i, end in ends.items():
            if tokens[i] != end.last_token:
                added = self.tokenizer.token_texts[tokens[i]].removeprefix(end.typed)
                healed[i] = replace(requests[i], prompt=end.stem.extended(added, tokens[i]))
        return healed, passes

    def _choose(self, end: OpenEnd, log_p: Tensor, sampler: BaseSampler, rng: np.random.Generator) -> int:
        # Values that are not finite are left for the sampler to report.
        logits = log_p[[self.classes.get(token, 0) for token in end.choices]].double().nan_to_num(0)
        if end.choices[0] == end.last_token:  # what was typed beats the tokens that are ruled out
            logits[0] = max(float(logits[0]) if end.last_token in self.classes else -np.inf, -RULED_OUT / 2)
        if sampler.fixed_by():
            return end.choices[int(logits.argmax())]
        return int(rng.choice(end.choices, p=sampler.probabilities(logits[None])[0].numpy()))
