"""A trained model to text, without a Trainer."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F
from tqdm import tqdm

from elf_lightning.core.batch import to_device
from elf_lightning.core.randomness import Purpose, normal_rows, row_rng
from elf_lightning.data.layout import Layout
from elf_lightning.errors import ElfError, first_line, require, require_at_least
from elf_lightning.experiments import compose
from elf_lightning.flow.sampler import Field, Sampler
from elf_lightning.layers.compilation import accelerate
from elf_lightning.networks import Architecture, Embedder, Network
from elf_lightning.settings import class_names, instantiate
from elf_lightning.tokenizer import EOS, Tokenizer
from elf_lightning.weights.loader import load_weights
from elf_lightning.weights.model import DEFINING, Weights

_POSITIONS_PER_BATCH = {"cuda": 65536, "cpu": 2048}


@dataclass(frozen=True)
class Sample:
    """One generated text.

    Attributes:
        index: Its number, which with the seed fixes its noise.
        text: The text up to the first EOS.
        tokens: The decoded token at every position of the row.
        source_cut: Whether its source was longer than the model takes.
        trajectory: The decoded prediction after each step, where that was asked for.
    """

    index: int
    text: str
    tokens: list[int]
    source_cut: bool = False
    trajectory: list[str] | None = None


@dataclass
class Pipeline:
    """Generates text with a trained model. `sampler` is the model's own default."""

    network: Network
    embedder: Embedder
    tokenizer: Tokenizer
    layout: Layout
    sampler: Sampler

    @staticmethod
    def from_pretrained(
        weights: str | Path,
        config: str | Path | Sequence[str] = (),
        device: str | torch.device | None = None,
        raw_weights: bool = False,
    ) -> "Pipeline":
        """Load a model.

        Args:
            weights: A checkpoint, a run's folder, an exported folder, a hub name, or one of the authors' checkpoints.
            config: The experiment that describes one of the authors' checkpoints.
            device: Where to run. The default is a GPU if there is one.
            raw_weights: Use the raw weights instead of the EMA.
        """
        configs = [str(config)] if isinstance(config, str | Path) else list(config)
        loaded = load_weights(weights, configs, raw_weights)
        pipeline = Pipeline.from_weights(loaded, configs)
        return pipeline.to(device or ("cuda" if torch.cuda.is_available() else "cpu"))

    @staticmethod
    def from_weights(weights: Weights, configs: Sequence[str] = ()) -> "Pipeline":
        stored = weights.settings([*DEFINING, "sampler"], class_names(compose(configs)))
        settings = compose(configs, stored | {"data": weights.description.settings["data"]})
        embedder = instantiate(Embedder, settings, "model.embedder")
        network = weights.network(instantiate(Architecture, settings, "model.network"), embedder)
        weights.require_same_model(settings)
        sampler = instantiate(Sampler, settings, "sampler")
        return Pipeline(network.eval(), embedder, weights.tokenizer, Layout.of(settings["data"]), sampler)

    def to(self, device: str | torch.device, compile: bool = False) -> "Pipeline":
        """Move to a device: bf16 blocks on a GPU, fp32 elsewhere. Compiling pays off over many samples on a GPU."""
        try:
            self.network.to(device)
        except (RuntimeError, AssertionError) as error:  # torch asserts where it was built without that backend
            raise ElfError(f"Cannot use the device '{device}': {first_line(error)}") from error
        accelerate(self.network, bf16=self.network.device.type == "cuda", compile_blocks=compile)
        return self

    def __call__(
        self,
        sources: str | Sequence[str] | None = None,
        *,
        num_samples: int | None = None,
        sampler: Sampler | None = None,
        seed: int = 0,
        batch_size: int | None = None,
        noise: Tensor | None = None,
        progress: bool = True,
    ) -> list[str]:
        """One text for each source, or `num_samples` texts from a model that takes none.

        Sample i depends on (seed, i) and not on `batch_size`. `noise`, a standard normal (rows, L, D) tensor, replaces
        the noise that the samples start from.
        """
        sources = [sources] if isinstance(sources, str) else sources
        require_at_least(1, num_samples=num_samples)
        require(sources is None or num_samples is None, "Give either sources or num_samples, not both.")
        count = len(sources) if sources is not None else num_samples or (1 if noise is None else len(noise))
        batches = self.stream(range(count), sources, sampler, seed, batch_size, noise)
        texts: list[str] = []
        with tqdm(total=count, desc="Sampling", unit=" samples", disable=not progress, delay=1) as bar:
            for batch in batches:
                texts += [sample.text for sample in batch]
                bar.update(len(batch))
        return texts

    def stream(
        self,
        indices: Sequence[int],
        sources: Sequence[str] | None = None,
        sampler: Sampler | None = None,
        seed: int = 0,
        batch_size: int | None = None,
        noise: Tensor | None = None,
        trajectory: bool = False,
    ) -> Iterator[list[Sample]]:
        """Yield the samples with these numbers, batch by batch. `sources` and `noise` have one entry for each."""
        sampler = sampler or self.sampler
        require_at_least(0, seed=seed)
        require_at_least(1, batch_size=batch_size)
        if self.layout.has_source:
            require(sources is not None, "This model was trained on pairs and needs a source (--source or --input).")
        else:
            require(sources is None, "This model was trained on plain text and takes no source.")
            require(sampler.source_guidance == 1, "source_guidance needs a source, and this model takes none.")
        shape = (len(indices), self.layout.length, self.network.embedding_width)
        if noise is not None:
            require(noise.shape == shape, f"noise must have the shape {shape}, not {tuple(noise.shape)}.")
        positions = _POSITIONS_PER_BATCH.get(self.network.device.type, _POSITIONS_PER_BATCH["cpu"])
        size = batch_size or max(1, positions // self.layout.length)
        parts = (slice(start, start + size) for start in range(0, len(indices), size))
        return (
            self._sample(
                indices[p], sources and sources[p], sampler, seed, noise if noise is None else noise[p], trajectory
            )
            for p in parts
        )

    def _embed(self, sources: list[list[int]]) -> Tensor:
        """(B, L, D). A source embeds the same without the rest of its row, so only its own columns are encoded."""
        cut, numbers = [ids[: self.layout.source_length] for ids in sources], range(len(sources))
        longest = max(2, *map(len, cut))
        alone = Layout(longest, longest).batch([(ids, []) for ids in cut], numbers, numbers, self.tokenizer.special)
        return F.pad(self.embedder(self.network, alone), (0, 0, 0, self.layout.length - longest))

    @torch.no_grad()
    def _sample(
        self,
        indices: Sequence[int],
        sources: Sequence[str] | None,
        sampler: Sampler,
        seed: int,
        noise: Tensor | None,
        trajectory: bool,
    ) -> list[Sample]:
        network, layout, device = self.network, self.layout, self.network.device
        shape = (layout.length, network.embedding_width)
        source_ids = [[*ids, EOS] for ids in self.tokenizer.encode(sources)] if sources else [[] for _ in indices]
        batch = layout.batch([(ids, []) for ids in source_ids], indices, indices, self.tokenizer.special)
        source = self._embed(source_ids) if sources else torch.zeros((), device=device)
        guidance = torch.full((len(indices),), float(sampler.guidance), device=device)
        field = Field(network, source, to_device(batch.is_source, device), guidance, sampler.source_guidance)

        rngs = [row_rng(Purpose.SAMPLING, seed, index) for index in indices]
        drawn = normal_rows(rngs, shape, device)
        start = drawn if noise is None else noise.to(drawn)
        times = to_device(sampler.times(rngs), device)
        steps = []
        for z, prediction in sampler.integrate(field, times, start, lambda: normal_rows(rngs, shape, device)):  # noqa: B007
            if trajectory:
                steps.append(network.decode(prediction, guidance))
        require(z.isfinite().all(), "Sampling gave values that are not finite. The weights or the guidance are off.")
        tokens = network.decode(z, guidance)

        def texts(rows: Tensor) -> list[str]:
            starts = batch.is_source.sum(1).tolist()
            kept = (layout.output(row, at) for row, at in zip(rows.tolist(), starts, strict=True))
            # A blank source has a blank output, so that a file's lines stay in step.
            return ["" if source_ids[i] == [EOS] else text for i, text in enumerate(self.tokenizer.decode(kept))]

        paths = [texts(rows) for rows in steps]
        return [
            Sample(index, text, row, len(source_ids[i]) > layout.source_length, [path[i] for path in paths] or None)
            for i, (index, text, row) in enumerate(zip(indices, texts(tokens), tokens.tolist(), strict=True))
        ]
