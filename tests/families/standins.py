"""The networks that the baselines' values were recorded with, and small real ones with random weights."""

from dataclasses import replace

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from elf_lightning.core.batch import Batch
from elf_lightning.data.layout import Layout
from elf_lightning.families.common.transformer import Shape, Transformer
from tests.recorded import T5_SPECIAL, error, recorded


def case(file, name):
    return {key.removeprefix(f"{name}/"): value for key, value in recorded(file).items() if key.startswith(f"{name}/")}


def close(ours, theirs, tolerance=1e-5):
    assert ours.shape == theirs.shape
    assert error(ours.detach().double(), theirs.double()) < tolerance


def batch_from(tokens, is_source, in_loss=None):
    in_loss, index = ~is_source if in_loss is None else in_loss, torch.arange(len(tokens))
    return Batch(tokens, is_source, in_loss | is_source, in_loss, index, index)


def case_batch(values):
    return batch_from(values["tokens"], values["is_source"], values["in_loss"])


def each_position(loss_of, batch):
    """The (B, L) losses behind a summed loss, found by counting one position at a time."""
    losses = torch.zeros(batch.tokens.shape)
    with torch.no_grad():
        for row, position in batch.in_loss.nonzero():
            only = torch.zeros_like(batch.in_loss)
            only[row, position] = True
            losses[row, position] = loss_of(replace(batch, in_loss=only))
    return losses


def stratified(uniform):
    return (torch.arange(len(uniform)) + uniform.double()) / len(uniform)


def uniform_for(probs, drawn):
    """The uniforms at which our draw gives the recorded classes: the middle of each one's share."""
    probs = probs.double() / probs.double().sum(-1, keepdim=True)
    return 1 - (probs.cumsum(-1) - probs / 2).gather(-1, drawn[..., None])[..., 0]


class Recorded(Transformer):
    """Holds recorded weights. Its head is the recorded `head`, without any column for MASK."""

    def __init__(self, weights, classes):
        super().__init__(Shape(1, 6, 1), torch.arange(classes), T5_SPECIAL)
        self.weights = nn.ParameterDict({name: nn.Parameter(w.clone()) for name, w in weights.items()})
        self.unembedding.weight.data = weights["head"][:, :classes].T.clone()
        self.inputs = []

    def assert_matches(self, loss, values):
        close(loss, values["loss"])
        loss.backward()
        for name, weight in self.weights.items():
            ours, theirs = weight.grad, values[f"grad/{name}"]
            if name == "head":
                ours, theirs = self.unembedding.weight.grad.T, theirs[:, : self.classes]
            if theirs.any():
                close(ours, theirs)
            else:
                assert ours is None or not ours.any()


class StandIn(Recorded):
    """tanh(e + mix·e + place + c·time), for AR, MDLM and Duo. It keeps its inputs."""

    def __init__(self, file, name="net", causal=False):
        super().__init__(case(file, name), 11)
        self.causal = causal

    def embed(self, classes):
        self.inputs.append(classes.clone())
        return F.embedding(classes, self.weights["table"])

    def blend(self, classes, shares):
        return (shares[..., None] * self.weights["table"][classes]).sum(2)

    def forward(self, e, c=None, is_source=None):
        w, self.noise_level = self.weights, c
        e, c = (self.embed(e), torch.zeros(len(e))) if c is None else (e, c)
        mix = w["mix"].tril() if self.causal else w["mix"]
        return (e + mix @ e + w["place"] + c[:, None, None] * w["time"]).tanh()


def random_network(family, classes=13):
    """Its predictions depend strongly on its input, and EOS is neither rare nor the rule."""
    torch.manual_seed(1)
    network = family.new_network(torch.arange(classes), T5_SPECIAL)
    with torch.no_grad():
        for weight in network.parameters():
            weight += 0.2 * torch.randn_like(weight)
        network.unembedding.weight *= 0.7
    return network


def random_rows(sources=(3, 0, 6, 1, 5), length=14, classes=13):
    rng = np.random.default_rng(0)
    rows = [(rng.integers(3, classes, n), [*rng.integers(3, classes, 6), 1]) for n in sources]
    return Layout(length, length - 1).batch(rows, range(len(rows)), range(len(rows)), T5_SPECIAL)


def rngs_of(batch):
    return [np.random.default_rng(index) for index in batch.index.tolist()]


def with_other_token(batch, row, position):
    tokens = batch.tokens.clone()
    tokens[row, position] = 3 + (tokens[row, position] + 1) % 4 if tokens[row, position] > 6 else 7
    return replace(batch, tokens=tokens)
