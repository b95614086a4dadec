"""ELF behind the `Family` interface."""

import math
from dataclasses import replace
from functools import partial
from typing import Annotated

import torch
from torch import Tensor

from elf_lightning.core.batch import Batch, to_device
from elf_lightning.core.family import RULED_OUT, Family
from elf_lightning.core.losses import Losses
from elf_lightning.core.randomness import Rngs, normal_rows
from elf_lightning.core.sampling import Extras
from elf_lightning.core.watching import show_step
from elf_lightning.data.rows import Rows
from elf_lightning.families.common.embedding import UsesEmbedder
from elf_lightning.families.common.embedding_cache import Prompts
from elf_lightning.families.common.rows import at
from elf_lightning.families.elf.groups import Groups
from elf_lightning.families.elf.rounds import ProgressiveDistillation
from elf_lightning.flow import Objective
from elf_lightning.flow.path import NOISE_SCALE
from elf_lightning.flow.sampler import Field
from elf_lightning.flow.sampler import Sampler as FlowSampler
from elf_lightning.networks import Architecture, Embedder, Network, T5Encoder
from elf_lightning.networks.guides import DIRECTION, Guides, ProbeGuided, probe_of
from elf_lightning.runtime.errors import require
from elf_lightning.tokenizer import SpecialIds, Tokenizer

_LEAST_LIKELY_GROWTH = 0.001


class ELFFamily(UsesEmbedder, Family[Network, FlowSampler]):
    """Embedded Language Flows.

    Args:
        network: The network's shape and parts.
        embedder: What turns tokens into embeddings.
        objective: The loss.
        prompt_share: Share of the text rows in which a random prefix or random spans are given, as a prompt is.
        embedding_cache_gb: Host memory per process for embeddings that are computed once and kept. For small corpora.
    """

    Sampler = FlowSampler
    Rounds = ProgressiveDistillation
    defining = ("network", "embedder")
    training_only = ("objective",)
    width_tensor = "denoise_head.bias"

    def __init__(
        self,
        network: Architecture = Architecture(),  # noqa: B008 (frozen)
        embedder: Annotated[Embedder | None, T5Encoder] = None,
        objective: Annotated[Objective | None, Objective] = None,
        prompt_share: float = 0.0,
        embedding_cache_gb: float = 0.0,
    ) -> None:
        super().__init__(embedder, prompt_share, embedding_cache_gb)
        self.architecture, self.objective = network, objective or Objective()
        self.guides = Guides()
        self.groups: Groups | None = None  # in MMD post-training

    def restore(self, measured: list[float], tensors: dict[str, Tensor]) -> None:
        super().restore(measured, tensors)
        self.guides = Guides.among(tensors, self.architecture.depth)

    def new_network(self, token_ids: Tensor, special: SpecialIds) -> Network:
        width = self.architecture.embedding_width or self.embedding_width
        network = Network(self.architecture, width, token_ids, special.unk)
        network.add_module("objective", self.objective.new_weights(self.architecture.width, width))
        self.guides.add_to(network)
        return network

    def token_ids(self, rows: Rows) -> Tensor:
        return torch.from_numpy(rows.token_ids(with_sources=self.embedder.tied))

    def prepare(self, network: Network, rows: Rows | None, tokenizer: Tokenizer) -> None:
        embedder, size = self.embedder, self.architecture.vocabulary_size
        self.objective = self.objective.for_tokenizer(tokenizer)
        if rows is not None:
            require(
                network.embedding_width == embedder.width,
                f"model.network.embedding_width is {network.embedding_width}, but the embedder's is {embedder.width}.",
            )
            require(
                size is None or network.token_ids[-1] < size,
                f"model.network.vocabulary_size is {size}, too few for the token id {network.token_ids[-1]}.",
            )
        if self.guides.probe_block is not None:
            probe_of(network).requires_grad_(False)  # only its own round trains it
        self.prepare_embedder(network, rows)

    def losses(self, network: Network, batch: Batch, seed: int, step: int | None) -> Losses:
        return self.losses_of(self.objective, network, batch, seed, training=step is not None)

    def losses_of(self, objective: Objective, network: Network, batch: Batch, seed: int, training: bool) -> Losses:
        prompts = Prompts(self.prompt_share if training else 0.0, seed)
        batch = prompts(batch)
        draws = objective.draw(batch, seed, network.embedding_width, network.device)
        rows = objective.encoder_input(batch, seed)
        if training and self.cache:
            x = self.cache(network, rows, draws.drop_source, prompts)
        else:
            x = self.embedder(network, rows, draws.drop_source)
        return objective.losses(network, x, batch, draws)

    def loss_weights(self, batch: Batch, seed: int) -> dict[str, Tensor]:
        return self.objective.loss_weights(Prompts(self.prompt_share, seed)(batch), seed)

    def sample(self, network: Network, given: Batch, sampler: FlowSampler, rngs: Rngs) -> Tensor:
        return self.sample_with(network, given, sampler, rngs, Extras())

    def token_logits(self, network: Network, given: Batch, where: Tensor, sampler: FlowSampler, rngs: Rngs) -> Tensor:
        """The decoding of the prediction from pure noise, which is the mean of all that might stand there."""
        field = replace(self.field_of(network, given, sampler), source_guidance=1)
        noise = normal_rows(rngs, (given.tokens.shape[1], network.embedding_width), network.device)
        z, c = field.pin(NOISE_SCALE * noise), field.pin(torch.zeros_like(noise))
        mean = field(z, c, torch.zeros_like(field.guidance))
        log_p = network.unembedding(at(network.decoding_features(mean, field.guidance), where)).log_softmax(-1)
        # The decoder never trains on means, so the order of its unlikely tokens is chance.
        return log_p - RULED_OUT * (log_p < math.log(_LEAST_LIKELY_GROWTH))

    def check_sampler(self, sampler: FlowSampler) -> None:
        advice = "needs a model that `elf distill --config distill/{}` has written."
        has_probe, has_direction = self.guides.probe_block is not None, self.guides.has_direction
        require(has_probe or sampler.probe_guidance == 1, "probe_guidance " + advice.format("probe"))
        require(has_direction or not sampler.repetition_guidance, "repetition_guidance " + advice.format("repetition"))

    def field_of(self, network: Network, given: Batch, sampler: FlowSampler) -> Field:
        self.check_sampler(sampler)
        device = network.device
        source = self.embedder.given(network, given) if given.is_source.any() else torch.zeros((), device=device)
        guidance = torch.full((len(given),), float(sampler.guidance), device=device)
        is_source = to_device(given.is_source, device)
        field = Field(network, source, is_source, guidance, sampler.source_guidance, network.blocks.compiled)
        if sampler.probe_guidance != 1:  # the hook that reads the block's output cannot be in a step's graph
            field = replace(field, network=ProbeGuided(network, sampler.probe_guidance), compiled=False)
        return replace(field, direction=network.get_buffer(DIRECTION)) if sampler.repetition_guidance else field

    def sample_with(self, network: Network, given: Batch, sampler: FlowSampler, rngs: Rngs, extras: Extras) -> Tensor:
        device, shape = network.device, (given.tokens.shape[1], network.embedding_width)
        field = self.field_of(network, given, sampler)
        noise = normal_rows(rngs, shape, device)
        if extras.noise is not None:
            row_shape = tuple(extras.noise.shape[1:])
            require(
                row_shape == shape,
                f"noise must have the shape (rows, {shape[0]}, {shape[1]}), not rows of {row_shape}.",
            )
            noise = extras.noise.to(noise)
        times, draft = to_device(sampler.schedule(rngs), device), []
        if extras.strength is not None:
            require(not sampler.refines, f"The rule {sampler.rule} starts from pure noise, and cannot rewrite a text.")
            # A text is settled early on the path, so the root spreads the strengths over the times that change it.
            times = torch.lerp(times, torch.ones_like(times), 1 - extras.strength**0.5)
            draft = [self.embedder(network, given)]
        for z, prediction in sampler.integrate(field, times, noise, lambda: normal_rows(rngs, shape, device), *draft):  # noqa: B007
            show_step(partial(network.decode, prediction, field.guidance))
        require(z.isfinite().all(), "Sampling gave values that are not finite. The weights or the guidance are off.")
        return network.decode(z, field.guidance)
