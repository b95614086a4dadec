"""A trained model to text, without a Trainer."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from elf_lightning.core.answers import AnswerRule
from elf_lightning.core.family import Family
from elf_lightning.core.network import TokenNetwork
from elf_lightning.core.sampling import BaseSampler, Extras
from elf_lightning.data.layout import Layout
from elf_lightning.inference.healing import Healer
from elf_lightning.inference.instructions import Sources, as_sources
from elf_lightning.inference.requests import Request
from elf_lightning.inference.sampling import Sample, Writer
from elf_lightning.inference.trajectories import Trajectory
from elf_lightning.layers.compilation import accelerate, has_bf16
from elf_lightning.runtime.errors import ElfError, first_line, require, require_at_least, require_within
from elf_lightning.runtime.threads import spin_briefly
from elf_lightning.settings.flags import Flag
from elf_lightning.settings.parser import Parser
from elf_lightning.tokenizer import Tokenizer
from elf_lightning.weights.loader import load_weights
from elf_lightning.weights.model import Weights

Precision = Literal["32-true", "bf16-mixed"]
_POSITIONS_PER_BATCH = {"cuda": 65536, "cpu": 2048}
_OPERATIONS_WORTH_COMPILING = 3e16  # minutes of work for a large GPU, where compiling takes about one
_MOST_WORDS_NAMED = 20


@dataclass
class Pipeline:
    """Generates text with a trained model. `sampler` is the model's own default.

    Attributes:
        answer: For a task with one right answer, what its candidates vote on.
    """

    family: Family
    network: TokenNetwork
    tokenizer: Tokenizer
    layout: Layout
    sampler: BaseSampler
    answer: AnswerRule | None = None
    _may_compile: bool = field(default=False, init=False, repr=False)
    _bf16: bool = field(default=False, init=False, repr=False)

    def __post_init__(self) -> None:
        spin_briefly()

    @staticmethod
    def from_pretrained(
        weights: str | Path,
        config: str | Path | Sequence[str] = (),
        device: str | torch.device | None = None,
        raw_weights: bool = False,
        precision: Precision | None = None,
        compile: bool | None = None,
    ) -> "Pipeline":
        """Load a model.

        Args:
            weights: A checkpoint, a run's folder, an exported folder, a hub name, or one of the authors' checkpoints.
            config: The experiment that describes one of the authors' checkpoints, or names your own classes.
            device: Where to run. The default is a GPU if there is one.
            raw_weights: Use the raw weights instead of the EMA.
            precision: Of the blocks. The default is bf16 on a GPU that has it, and fp32 elsewhere.
            compile: Compile the blocks. By default that happens on a GPU, once a request is large enough to gain.
        """
        configs = [str(config)] if isinstance(config, str | Path) else list(config)
        pipeline = Pipeline.from_weights(load_weights(weights, configs, raw_weights), configs)
        return pipeline.to(device, compile, precision)

    @staticmethod
    def from_weights(weights: Weights, configs: Sequence[str] = (), flags: Sequence[Flag] = ()) -> "Pipeline":
        family, sampler, layout = weights.rebuild(configs, flags)
        network = weights.network(family).eval()
        family.prepare(network, None, weights.tokenizer)
        return Pipeline(family, network, weights.tokenizer, layout, sampler, weights.description.answer)

    def to(
        self, device: str | torch.device | None, compile: bool | None = None, precision: Precision | None = None
    ) -> "Pipeline":
        """Move to a device. The other arguments are those of `from_pretrained`."""
        precision = Parser().parse(Precision | None, precision, "precision").value
        try:
            self.network.to(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        except (RuntimeError, AssertionError) as error:  # torch asserts where it was built without that backend
            raise ElfError(f"Cannot use the device '{device}': {first_line(error)}") from error
        self._bf16 = precision == "bf16-mixed" if precision else has_bf16(self.network.device)
        self._may_compile = compile is None and has_bf16(self.network.device)
        accelerate(self.network, self._bf16, bool(compile))
        return self

    def __call__(
        self,
        sources: Sources | None = None,
        *,
        num_samples: int | None = None,
        sampler: BaseSampler | Mapping[str, Any] | None = None,
        candidates: int | None = None,
        rewrite: float | None = None,
        seed: int = 0,
        batch_size: int | None = None,
        noise: Tensor | None = None,
        progress: bool = True,
        max_tokens: int | None = None,
    ) -> list[str]:
        """Texts. Sample i depends on (seed, i), and not on `batch_size`.

        Args:
            sources: For a model of pairs its sources, and for a model of text its prompts. For a model of
                instructions, each may also be a list of messages, or a mapping of its template's columns.
            num_samples: How many texts, or how many for each source, one after the other.
            sampler: The settings that differ from the model's own sampler.
            candidates: Draw this many for each text, and return the one that agrees best with the others.
            rewrite: Instead of continuing `sources`, noise them this far, from 0 to 1, and denoise them again.
            noise: A standard normal (rows, L, D) tensor, in place of the noise that the samples start from.
            max_tokens: End each text after this many tokens beyond its source or prompt.
        """
        batches = self.stream(
            None,
            sources,
            sampler,
            seed,
            batch_size,
            noise,
            rewrite=rewrite,
            num_samples=num_samples,
            candidates=candidates,
            progress=progress,
            max_tokens=max_tokens,
        )
        return [sample.text for batch in batches for sample in batch]

    @property
    def rows_at_a_time(self) -> int:
        """The batch size, unless one is asked for."""
        positions = _POSITIONS_PER_BATCH.get(self.network.device.type, _POSITIONS_PER_BATCH["cpu"])
        return max(1, positions // self.layout.length)

    def sampler_for(self, settings: BaseSampler | Mapping[str, Any] | None, conditioned: bool) -> BaseSampler:
        """The model's own sampler, with the `settings` that are stated."""
        sampler = self.sampler if conditioned else self.sampler.unconditional()
        if isinstance(settings, Mapping):
            sampler = Parser().parse(type(sampler), dict(settings), "sampler", sampler).value
        elif settings is not None:
            sampler = settings.over(sampler)
        sampler.check(conditioned)
        return sampler

    def stream(
        self,
        indices: Sources | Sequence[int] | None = None,
        sources: Sources | None = None,
        sampler: BaseSampler | Mapping[str, Any] | None = None,
        seed: int = 0,
        batch_size: int | None = None,
        noise: Tensor | None = None,
        trajectory: bool = False,
        rewrite: float | None = None,
        warn: bool = True,
        *,
        num_samples: int | None = None,
        candidates: int | None = None,
        progress: bool = False,
        heal: bool = True,
        max_tokens: int | None = None,
        watch: Callable[[Trajectory], object] | None = None,
    ) -> Iterator[list[Sample]]:
        """Yield samples batch by batch. It takes what a call takes, with the sources first.

        Args:
            indices: The sources. Or else the numbers of the samples, for each of which `sources` has one entry.
            trajectory: Also decode the prediction after each step.
            warn: Say what the model cannot read.
            heal: Let a prompt's last token grow. Turn it off for prompts that were cut between tokens.
            watch: Is called after each step with a sample's steps so far, or its first candidate's.
        """
        require_at_least(0, seed=seed)
        require_at_least(1, batch_size=batch_size, num_samples=num_samples, max_tokens=max_tokens)
        require_within(0, 1, rewrite=rewrite)
        read = partial(as_sources, tokenizer=self.tokenizer, layout=self.layout)
        numbers, texts = _numbers_and_texts(indices, sources, read, num_samples, noise)
        conditioned = texts is not None and rewrite is None
        chosen = self.sampler_for(sampler, conditioned)
        chosen = chosen if candidates is None else replace(chosen, candidates=candidates)
        chosen.check(conditioned)
        chosen.warn_if_alike(num_samples or 1)
        healer = Healer(self.family, self.network, self.tokenizer, self.layout) if heal else None
        requests = self._requests(texts, len(numbers), rewrite)
        if warn and texts:
            self._warn_of_losses(texts, requests, healer)
        for name, given in ("sources", requests), ("noise", noise):
            require(given is None or len(given) == len(numbers), f"{name} must have one row for each sample.")
        require(noise is None or chosen.candidates == 1, "Candidates would all be the same from given noise.")
        self._compile_for(len(numbers), chosen)
        rows = batch_size or max(1, self.rows_at_a_time // chosen.cached_rows)
        writer = Writer(self.family, self.network, self.tokenizer, self.layout, healer, chosen, seed, rows, self.answer)
        writer = replace(writer, max_tokens=max_tokens, trajectory=trajectory or bool(watch), watch=watch)

        def batches() -> Iterator[list[Sample]]:
            size = max(1, rows // chosen.candidates)
            with tqdm(total=len(numbers), desc="Sampling", unit=" samples", disable=not progress, delay=1) as bar:
                for part in (slice(start, start + size) for start in range(0, len(numbers), size)):
                    extras = Extras(noise if noise is None else noise[part], rewrite)
                    yield writer.samples(numbers[part], requests[part], extras)
                    bar.update(len(numbers[part]))

        return batches()

    def _requests(self, texts: list[str] | None, count: int, rewrite: float | None) -> list[Request]:
        require(rewrite is None or not self.layout.has_source, "A model of pairs cannot rewrite a text.")
        if texts is None:
            require(not self.layout.has_source, "A model of pairs needs a source (--source or --input).")
            require(rewrite is None, "Rewriting needs a text (--prompt or --input).")
            return [Request()] * count
        requests = Request.all_of(texts, self.tokenizer, self.layout, rewrite)
        require(
            self.family.fills_gaps or all(not r.prompt or r.prompt.is_prefix for r in requests),
            f"{self.family.name} models write from left to right: they continue a prompt, but cannot fill a gap.",
        )
        return requests

    def _warn_of_losses(self, texts: list[str], requests: list[Request], healer: Healer | None) -> None:
        """Name what of the user's texts does not reach the model."""
        limit, known, messages = self.layout.source_length, set(self.network.token_ids.tolist()), []
        if cut := sum(len(request.source) > limit for request in requests):
            messages.append(f"{cut} of {len(requests)} sources were cut to the model's {limit} tokens.")
        if lost := self.tokenizer.unreadable(texts):
            messages.append(f"The model's tokenizer cannot read these characters: {lost[:80]!r}")
        rows: list[list[int]] = []  # those that pass through the network's own vocabulary
        for request in dict(zip(texts, requests, strict=True)).values():
            if request.draft:
                rows += [request.draft] * (request.output is None)
            elif not self.family.reads_any_token:
                end = healer and (healer.open_end(request.prompt, from_space=True) or healer.open_end(request.prompt))
                prompt = end.stem if end else request.prompt
                rows += prompt.ids if prompt else [request.source[:limit]]
        if words := self.tokenizer.unknown_words(rows, known):
            named = ", ".join(f"{word[:40]!r}" for word in words[:_MOST_WORDS_NAMED])
            more = f" and {len(words) - _MOST_WORDS_NAMED:,} more" if len(words) > _MOST_WORDS_NAMED else ""
            loss = "write" if self.family.reads_any_token else "read"
            messages.append(f"The model knows only the tokens of its training data, and cannot {loss} {named}{more}.")
        for message in messages:
            warnings.warn(message, stacklevel=4)

    def _compile_for(self, samples: int, sampler: BaseSampler) -> None:
        weights = sum(weight.numel() for weight in self.network.parameters())
        positions = samples * sampler.candidates * getattr(sampler, "steps", 1) * self.layout.length  # roughly
        if self._may_compile and 2 * weights * positions >= _OPERATIONS_WORTH_COMPILING:
            self._may_compile = False
            accelerate(self.network, self._bf16, compile_blocks=True)


def _numbers_and_texts(
    first: Any, sources: Any, read: Callable[[Any], list[str]], num_samples: int | None, noise: Tensor | None
) -> tuple[Sequence[int], list[str] | None]:
    """Each sample's number and text. The `first` argument of `stream` may be either."""
    is_list = isinstance(first, list | tuple | np.ndarray) and len(first) > 0
    if sources is None and not (isinstance(first, range) or (is_list and isinstance(first[0], Integral))):
        first, sources = None, first
    texts = None if sources is None else read(sources)
    if first is not None:
        require(all(isinstance(i, Integral) for i in first), "Give the sources once, or after the samples' numbers.")
        require(num_samples is None, "Give either the numbers of the samples or num_samples.")
        return first, texts
    if texts is None:
        return range(num_samples or (1 if noise is None else len(noise))), None
    each = num_samples or 1
    require_at_least(0, num_samples=len(texts) * each)
    return range(len(texts) * each), [text for text in texts for _ in range(each)]
