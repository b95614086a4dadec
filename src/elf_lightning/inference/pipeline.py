"""A trained model to text, without a Trainer."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor
from tqdm import tqdm

from elf_lightning.core.consensus import consensus
from elf_lightning.core.family import Family
from elf_lightning.core.network import TokenNetwork
from elf_lightning.core.randomness import Purpose, row_rng
from elf_lightning.core.sampling import BaseSampler, Extras
from elf_lightning.data.layout import Layout
from elf_lightning.inference.requests import Request, RequestRows
from elf_lightning.layers.compilation import accelerate, has_bf16
from elf_lightning.runtime.errors import ElfError, first_line, require, require_at_least, require_within
from elf_lightning.settings.parser import Parser
from elf_lightning.tokenizer import Tokenizer
from elf_lightning.weights.loader import load_weights
from elf_lightning.weights.model import Weights
from elf_lightning.weights.rebuilding import rebuild

Precision = Literal["32-true", "bf16-mixed"]
_POSITIONS_PER_BATCH = {"cuda": 65536, "cpu": 2048}
_OPERATIONS_WORTH_COMPILING = 3e16  # minutes of work for a large GPU, where compiling takes about one


@dataclass(frozen=True)
class Sample:
    """One generated text.

    Attributes:
        index: Its number, which with the seed fixes its noise.
        text: The text up to the first EOS, with any prompt.
        tokens: The decoded token at every position of the row.
        source_cut: Whether its source was longer than the model takes.
        trajectory: The decoded prediction after each step, where that was asked for.
        passes: The network passes that it took, with those of its other candidates.
    """

    index: int
    text: str
    tokens: list[int]
    source_cut: bool = False
    trajectory: list[str] | None = None
    passes: float = 0


@dataclass
class Pipeline:
    """Generates text with a trained model. `sampler` is the model's own default."""

    family: Family
    network: TokenNetwork
    tokenizer: Tokenizer
    layout: Layout
    sampler: BaseSampler
    _may_compile: bool = field(default=False, init=False, repr=False)
    _bf16: bool = field(default=False, init=False, repr=False)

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
        return pipeline.to(device or ("cuda" if torch.cuda.is_available() else "cpu"), compile, precision)

    @staticmethod
    def from_weights(weights: Weights, configs: Sequence[str] = ()) -> "Pipeline":
        family, sampler, layout = rebuild(weights, configs)
        network = weights.network(family).eval()
        family.prepare(network, None, weights.tokenizer)
        return Pipeline(family, network, weights.tokenizer, layout, sampler)

    def to(
        self, device: str | torch.device, compile: bool | None = None, precision: Precision | None = None
    ) -> "Pipeline":
        """Move to a device. The other arguments are those of `from_pretrained`."""
        precision = Parser().parse(Precision | None, precision, "precision").value
        try:
            self.network.to(device)
        except (RuntimeError, AssertionError) as error:  # torch asserts where it was built without that backend
            raise ElfError(f"Cannot use the device '{device}': {first_line(error)}") from error
        self._bf16 = precision == "bf16-mixed" if precision else has_bf16(self.network.device)
        self._may_compile = compile is None and has_bf16(self.network.device)
        accelerate(self.network, self._bf16, bool(compile))
        return self

    def __call__(
        self,
        sources: str | Sequence[str] | None = None,
        *,
        num_samples: int | None = None,
        sampler: BaseSampler | Mapping[str, Any] | None = None,
        candidates: int | None = None,
        rewrite: float | None = None,
        seed: int = 0,
        batch_size: int | None = None,
        noise: Tensor | None = None,
        progress: bool = True,
    ) -> list[str]:
        """Texts. Sample i depends on (seed, i), and not on `batch_size`.

        Args:
            sources: For a model of pairs its sources, and for a model of text its prompts.
            num_samples: How many texts, or how many for each source, one after the other.
            sampler: The settings that differ from the model's own sampler.
            candidates: Draw this many for each text, and return the one that agrees best with the others.
            rewrite: Instead of continuing `sources`, noise them this far, from 0 to 1, and denoise them again.
            noise: A standard normal (rows, L, D) tensor, in place of the noise that the samples start from.
        """
        require_at_least(1, num_samples=num_samples)
        if sources is not None:
            sources = [sources] if isinstance(sources, str) else list(sources)
            sources = [text for text in sources for _ in range(num_samples or 1)]
        count = len(sources) if sources is not None else num_samples or (1 if noise is None else len(noise))
        sampler = self.sampler_for(sampler, sources is not None and rewrite is None)
        sampler = sampler if candidates is None else replace(sampler, candidates=candidates)
        sampler.warn_if_alike(num_samples or 1)
        batches = self.stream(range(count), sources, sampler, seed, batch_size, noise, rewrite=rewrite)
        texts: list[str] = []
        with tqdm(total=count, desc="Sampling", unit=" samples", disable=not progress, delay=1) as bar:
            for batch in batches:
                texts += [sample.text for sample in batch]
                bar.update(len(batch))
        return texts

    @property
    def rows_at_a_time(self) -> int:
        """The batch size, unless one is asked for."""
        positions = _POSITIONS_PER_BATCH.get(self.network.device.type, _POSITIONS_PER_BATCH["cpu"])
        return max(1, positions // self.layout.length)

    def sampler_for(self, asked: BaseSampler | Mapping[str, Any] | None, conditioned: bool) -> BaseSampler:
        """The model's own sampler, with the settings that `asked` states."""
        sampler = self.sampler if conditioned else self.sampler.unconditional()
        if isinstance(asked, Mapping):
            sampler = Parser().parse(type(sampler), dict(asked), "sampler", sampler).value
        elif asked is not None:
            sampler = asked.over(sampler)
        sampler.check(conditioned)
        return sampler

    def stream(
        self,
        indices: Sequence[int],
        sources: Sequence[str] | None = None,
        sampler: BaseSampler | Mapping[str, Any] | None = None,
        seed: int = 0,
        batch_size: int | None = None,
        noise: Tensor | None = None,
        trajectory: bool = False,
        rewrite: float | None = None,
        warn: bool = True,
    ) -> Iterator[list[Sample]]:
        """Yield the samples with these numbers, batch by batch. `sources` and `noise` have one entry for each."""
        require_at_least(0, seed=seed)
        require_at_least(1, batch_size=batch_size)
        require_within(0, 1, rewrite=rewrite)
        own = self.sampler_for(sampler, sources is not None and rewrite is None)
        requests = self._requests(sources, rewrite is not None, warn)
        for name, given in ("sources", requests), ("noise", noise):
            require(given is None or len(given) == len(indices), f"{name} must have one row for each sample.")
        require(noise is None or own.candidates == 1, "Candidates would all be the same from given noise.")
        self._compile_for(len(indices), own)
        rows = batch_size or self.rows_at_a_time

        def batches() -> Iterator[list[Sample]]:
            size = max(1, rows // own.candidates)
            for part in (slice(start, start + size) for start in range(0, len(indices), size)):
                extras = Extras(noise if noise is None else noise[part], rewrite, trajectory)
                asked = requests[part] if requests else [Request()] * len(indices[part])
                yield self._sample(indices[part], asked, own, seed, extras, rows)

        return batches()

    def _requests(self, sources: Sequence[str] | None, rewrite: bool, warn: bool) -> list[Request] | None:
        layout = self.layout
        require(not (rewrite and layout.has_source), "A model of pairs cannot rewrite a text.")
        if sources is None:
            require(not layout.has_source, "This model was trained on pairs and needs a source (--source or --input).")
            require(not rewrite, "Rewriting needs a text (--prompt or --input).")
            return None
        require(all(isinstance(text, str) for text in sources), "Sources and prompts must be strings.")
        requests = Request.all_of(sources, self.tokenizer, layout, rewrite)
        require(
            self.family.fills_gaps or all(not r.prompt or r.prompt.template.is_prefix for r in requests),
            f"{self.family.name} models write from left to right: they continue a prompt, but cannot fill a gap.",
        )
        if warn and (cut := sum(len(r.source or ()) > layout.source_length for r in requests)):
            message = f"{cut} of {len(requests)} sources were cut to the model's {layout.source_length} tokens."
            warnings.warn(message, stacklevel=4)
        if warn and (lost := self.tokenizer.unreadable(sources)):
            warnings.warn(f"The model's tokenizer cannot read these characters: {lost[:80]!r}", stacklevel=4)
        return requests

    def _compile_for(self, samples: int, sampler: BaseSampler) -> None:
        length, weights = self.layout.length, sum(p.numel() for p in self.network.parameters())
        passes = samples * sampler.candidates * self.family.passes(sampler, 1, length)
        if self._may_compile and 2 * weights * length * passes >= _OPERATIONS_WORTH_COMPILING:
            self._may_compile = False
            accelerate(self.network, self._bf16, compile_blocks=True)

    def _sample(
        self,
        indices: Sequence[int],
        requests: list[Request],
        sampler: BaseSampler,
        seed: int,
        extras: Extras,
        rows: int,
    ) -> list[Sample]:
        count = sampler.candidates
        draws = [(index, k, request) for index, request in zip(indices, requests, strict=True) for k in range(count)]
        parts = (draws[start : start + rows] for start in range(0, len(draws), rows))
        drawn = [sample for part in parts for sample in self._draw(part, sampler, seed, extras)]
        groups = [drawn[start : start + count] for start in range(0, len(drawn), count)]
        best = [group[consensus([sample.text for sample in group]) if count > 1 else 0] for group in groups]
        return [replace(own, passes=sum(s.passes for s in group)) for own, group in zip(best, groups, strict=True)]

    @torch.no_grad()
    def _draw(
        self, draws: list[tuple[int, int, Request]], sampler: BaseSampler, seed: int, extras: Extras
    ) -> list[Sample]:
        """One sample for each (number, candidate, request). The first candidate is the sample without candidates."""
        indices, _, requests = zip(*draws, strict=True)
        rows = RequestRows(requests, indices, seed, self.tokenizer, self.layout)
        rngs = [row_rng(Purpose.SAMPLING, seed, index, *([k] if k else [])) for index, k, _ in draws]
        *steps, tokens = (t.tolist() for t in self.family.sample_with(self.network, rows.batch, sampler, rngs, extras))
        paths, samples = [rows.texts(step) for step in steps], []
        for i, (index, request, text) in enumerate(zip(indices, requests, rows.texts(tokens), strict=True)):
            passes = self.family.passes(sampler, *rows.written_and_room(i, tokens[i]))
            is_cut = len(request.source or ()) > self.layout.source_length
            text = "" if request.is_blank else text  # so that a file's blank lines stay blank
            samples.append(Sample(index, text, tokens[i], is_cut, [path[i] for path in paths] or None, passes))
        return samples
