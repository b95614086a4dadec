from dataclasses import replace
from itertools import product

import pytest
import torch

from elf_lightning.core.losses import mean_loss
from elf_lightning.families.autoregressive import ARFamily
from elf_lightning.families.autoregressive.network import CausalTransformer
from elf_lightning.families.autoregressive.sampler import ARSampler
from elf_lightning.families.common import categorical as drawing
from elf_lightning.families.common.categorical import draw, draw_classes, uniform_rows
from elf_lightning.families.common.transformer import Shape
from elf_lightning.layers import chunked
from elf_lightning.runtime.errors import ElfError
from tests.families import standins as s

FAMILY = ARFamily(Shape(2, 16, 2))


class Causal(s.StandIn):
    shifted = CausalTransformer.shifted

    def features_at(self, classes, is_source, where):
        return self(self.shifted(classes))[where]


@pytest.mark.parametrize("name", ["ar_loss_text", "ar_loss_pairs"])
def test_the_loss_is_the_recorded_one(name):
    values, network = s.case("mdlm", name), Causal("mdlm", causal=True)
    batch = s.case_batch(values)
    network.assert_matches(mean_loss(FAMILY.losses(network, batch, 0, 0)), values)
    alone = s.each_position(
        lambda one: FAMILY.negative_log_likelihood(network, replace(one, is_valid=one.in_loss), 0)[0], batch
    )
    s.close(alone, values["position_loss"])


def test_draws_follow_the_recorded_probabilities():
    values, network = s.case("mdlm", "ar_sample"), Causal("mdlm", causal=True)
    features = network(network.shifted(values["sample"])).transpose(0, 1)
    s.close(ARSampler().probabilities(network.unembedding(features)), values["probs"])
    uniform = s.uniform_for(values["probs"], values["sample"].T).flatten()
    drawn = draw_classes(network.unembedding, features.flatten(0, 1), ARSampler(), uniform)
    assert torch.equal(drawn, values["sample"].T.flatten())


def test_a_draw_reaches_the_rarest_token_and_never_an_impossible_one():
    weights = torch.tensor([[0, 1, 1e-12, 0]], dtype=torch.float64).expand(3, -1)
    assert draw(weights, torch.tensor([0, 1e-13, 1 - 2**-53], dtype=torch.float64)).tolist() == [2, 2, 1]


def test_no_position_sees_its_own_token_or_a_later_one():
    network, batch = s.random_network(FAMILY), s.random_rows()
    before, after = (network(network.shifted(b.tokens))[0] for b in (batch, s.with_other_token(batch, 0, 5)))
    assert (before != after).any(1).tolist() == [False] * 6 + [True] * 8


@torch.no_grad()
@pytest.mark.parametrize("sampler", [ARSampler(), ARSampler(0), ARSampler(1.5, 0.8)])
def test_the_cache_gives_the_tokens_of_whole_passes(sampler):
    network, given = s.random_network(FAMILY), s.random_rows((3, 0, 6, 1, 5, 13, 2, 2))
    expected, uniform = given.tokens.masked_fill(~given.is_source, 1), uniform_rows(s.rngs_of(given), 14)
    for row, start in enumerate(given.is_source.sum(1).tolist()):
        for position in range(start, 14):
            features = network(network.shifted(expected[row : row + 1]))[:, position]
            expected[row, position] = draw_classes(
                network.unembedding, features, sampler, uniform[[row], position - start]
            )
            if expected[row, position] == 1:
                break
    assert torch.equal(FAMILY.sample(network, given, sampler, s.rngs_of(given)), expected)
    assert (expected != 1)[~given.is_source].sum() > 20


@torch.no_grad()
def test_a_wide_beam_finds_the_most_likely_output():
    network, given = s.random_network(FAMILY, 5), s.random_rows((2, 3, 1, 2, 1), 5, 5)
    network.unembedding.weight *= 3
    network.unembedding.bias[1] -= 3
    found = FAMILY.sample(network, given, ARSampler(0, beams=200, length_penalty=0), s.rngs_of(given))
    for row, start in enumerate(given.is_source.sum(1).tolist()):
        outputs = torch.tensor([[*given.tokens[row, :start], *rest] for rest in product(range(5), repeat=5 - start)])
        counts = ((outputs == 1).cumsum(1) - (outputs == 1).long() == 0) & ~given.is_source[row]
        log_p = network.unembedding(network(network.shifted(outputs))).log_softmax(-1)
        best = (log_p.gather(2, outputs[..., None])[..., 0] * counts).sum(1).argmax()
        assert torch.equal(found[row][counts[best]], outputs[best][counts[best]])


@torch.no_grad()
def test_eos_ends_only_an_output_that_is_among_the_beams():
    network, given = s.random_network(FAMILY), s.random_rows((3, 1, 2, 4) * 5)
    network.unembedding.bias[1] -= 1.5
    rows, starts = torch.arange(20), given.is_source.sum(1)
    logits = network.unembedding(network(network.shifted(given.tokens)))[rows, starts]
    is_outside = (logits > logits[:, [1]]).sum(1) >= 2
    first = FAMILY.sample(network, given, ARSampler(0, beams=2, length_penalty=0), s.rngs_of(given))[rows, starts]
    assert is_outside.sum() > 10 and (first[is_outside] != 1).all()


@torch.no_grad()
def test_a_beam_search_gives_the_outputs_of_a_plain_one():
    network, given = s.random_network(FAMILY), s.random_rows((3, 1, 2, 4) * 5)
    network.unembedding.bias[1] += 2
    outputs = FAMILY.sample(network, given, ARSampler(0, beams=3), s.rngs_of(given)).tolist()
    for output, start in zip(outputs, given.is_source.sum(1).tolist(), strict=True):
        beams, finished = [(0.0, output[:start])], []
        while beams and (len(finished) < 3 or beams[0][0] / (len(beams[0][1]) - start) > sorted(finished)[-3][0]):
            inputs = torch.tensor([[0, *row] for _, row in beams])
            log_p = network.unembedding(network(inputs)[:, -1]).log_softmax(-1).tolist()
            longer = [(score + log_p[i][t], [*row, t]) for i, (score, row) in enumerate(beams) for t in range(13)]
            longer.sort(reverse=True)
            beams = [(score, row) for score, row in longer if row[-1] != 1 and len(row) < 14][:3]
            finished += [(score / (len(row) - start), row) for score, row in longer[:3] if (score, row) not in beams]
        assert output == (max(finished)[1] + [1] * 14)[:14]


@torch.no_grad()
def test_a_beam_search_does_not_depend_on_the_batch():
    network, given, sampler = s.random_network(FAMILY), s.random_rows(), ARSampler(0, beams=3)
    alone = torch.cat([FAMILY.sample(network, row, sampler, s.rngs_of(row)) for row in given.split(1)])
    assert torch.equal(FAMILY.sample(network, given, sampler, s.rngs_of(given)), alone)


def test_settings_that_cannot_work_are_refused():
    with pytest.raises(ElfError, match="temperature to 0"):
        ARSampler(beams=2)
    with pytest.raises(ElfError, match="one outcome"):
        ARSampler(0).check(has_source=False)
    with pytest.raises(ElfError, match="candidates"):
        ARSampler(0, candidates=2).check(has_source=True)
    with pytest.raises(ElfError, match="nucleus"):
        ARSampler(nucleus=0)


def test_several_outputs_of_a_sampler_without_chance_bring_a_warning(recwarn):
    ARSampler(0).warn_if_alike(1)
    ARSampler(1.0).warn_if_alike(3)
    assert not recwarn
    with pytest.warns(UserWarning, match="all 3 outputs for a text are the same"):
        ARSampler(0).warn_if_alike(3)


def test_draws_do_not_depend_on_the_size_of_their_pieces(monkeypatch):
    torch.manual_seed(0)
    head, features, uniform = torch.nn.Linear(4, 10), torch.randn(23, 4), torch.rand(23, dtype=torch.float64)
    whole = draw(ARSampler().probabilities(head(features)), uniform)
    monkeypatch.setitem(chunked.NUMBERS_AT_A_TIME, "cpu", 70)
    monkeypatch.setattr(drawing, "CACHED_NUMBERS", 30)
    assert torch.equal(draw_classes(head, features, ARSampler(), uniform), whole)
