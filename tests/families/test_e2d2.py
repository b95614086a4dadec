import pytest
import torch

from elf_lightning.families.common.categorical import uniform_rows
from elf_lightning.families.common.rows import training_time
from elf_lightning.families.common.unmasking import Unmasking
from elf_lightning.families.e2d2 import E2D2Family
from elf_lightning.families.e2d2.network import E2D2Shape, EncoderDecoder, attention_masks
from elf_lightning.families.e2d2.objective import BlockDraws, block_loss, block_numbers
from elf_lightning.families.e2d2.sampler import E2D2Sampler, write
from elf_lightning.families.mdlm import sampler as mdlm
from elf_lightning.families.mdlm.objective import masked_loss
from tests.families import standins as s
from tests.recorded import T5_SPECIAL

FAMILY, MASK = E2D2Family(E2D2Shape(4, 12, 2, 2)), 15
SCALE = 12**0.5  # we multiply the table by this on the way in


def our_name(name):
    stack, *rest = name.split(".")
    if rest == ["norm"]:
        return {"encoder": "encoder_norm.weight", "decoder": "norm.weight"}[stack]
    part = "mlp." if rest[1] in ("up", "down") else "" if rest[1] in ("attention_norm", "mlp_norm") else "attention."
    return f"{'blocks' if stack == 'decoder' else stack}.{rest[0]}.{part}{rest[1]}.weight"


def load(network):
    weights = s.case("e2d2", "weights")
    table = weights.pop("embedding") / SCALE
    ours = {our_name(name): weight for name, weight in weights.items()}
    ours |= {"unembedding.weight": table[:MASK], "mask": table[None, MASK:], "norm.weight": SCALE * ours["norm.weight"]}
    network.load_state_dict(ours | {"start_mark": torch.zeros(1, 1, 12)}, strict=False)
    return network


def recorded_network(kind=EncoderDecoder):
    return load(
        kind(FAMILY.shape, torch.arange(MASK), T5_SPECIAL._replace(eos=0))
    )  # the runs ignore EOS, and hold no 0


class EncoderAlone(EncoderDecoder):
    """The authors' MDLM. Unless told what is `visible`, it hides the blocks after the first that has a mask."""

    visible = None

    def forward(self, z, is_source=None):
        visible, positions = self.visible, torch.arange(z.shape[1])
        if visible is None:
            visible = ((positions - 6) // 4 <= ((z == MASK).long().argmax() - 6) // 4)[None]
        return SCALE * self.encoder_norm(self.encoder(self.embed(z), 0, visible[:, None]))


def assert_loss_and_gradients(network, loss, values):
    s.close(loss, values["loss"])
    loss.backward()
    s.close(torch.cat([network.unembedding.weight.grad, network.mask.grad[0]]) / SCALE, values["grad/embedding"])
    for name in (key.removeprefix("grad/") for key in values if key.startswith(("grad/encoder", "grad/decoder"))):
        scale = SCALE if name == "decoder.norm" else 1
        s.close(scale * network.get_parameter(our_name(name)).grad, values[f"grad/{name}"])


def rows_of(values):
    return s.batch_from(values["tokens"], values["is_source"], values["is_valid"] & ~values["is_source"])


@pytest.mark.parametrize("name", ["pairs", "text", "shifted"])
def test_masks_and_loss_are_the_recorded_ones(name):
    values, network = s.case("e2d2", "pairs") if name == "shifted" else {}, recorded_network()
    values = {key: value for key, value in values.items() if not key.startswith("grad/")} | s.case("e2d2", name)
    batch, valid, masked = rows_of(values), values["is_valid"], values["corrupted"] == MASK
    block = block_numbers(batch.is_source, 4, from_target=name == "shifted")
    both_valid = valid[:, :, None] & valid[:, None]
    masks = attention_masks(block, batch.is_source)
    masks = masks[0] & both_valid, masks[1] & both_valid.repeat(1, 1, 2)
    assert torch.equal(masks[0], values["encoder_mask"])
    assert torch.equal(masks[1], values["decoder_mask"])
    log_p = network.unembedding(network(batch.tokens, values["corrupted"], *masks)).log_softmax(-1)
    s.close(log_p * (masked & batch.in_loss)[..., None], values["log_probs"])
    share = 1 / batch.in_loss.sum(1, keepdim=True) / len(batch)
    assert_loss_and_gradients(network, block_loss(network, batch, masked, masks, share), values)
    if name != "shifted":
        t, count = training_time(values["time_uniform"]).gather(1, block), values["force_count"].gather(1, block)
        draws = BlockDraws(t, values["mask_uniform"], values["force_rank"] < count)
        spared = torch.arange(12) == 0  # the authors never mask their BOS
        assert torch.equal(draws.masked(block, batch.is_source, force=True) & ~spared, masked & ~spared)
        unforced = draws.masked(block, batch.is_source, force=False) & (masked | ~spared)
        s.close(block_loss(network, batch, unforced, masks, share / t), values["bound"])


def test_mdlm_without_its_weight_has_the_recorded_loss():
    values, rows, network = s.case("e2d2", "mdlm"), s.case("e2d2", "pairs"), recorded_network(EncoderAlone)
    batch, t, network.visible = rows_of(rows), training_time(values["time_uniform"]), rows["is_valid"]
    masked = (values["mask_uniform"] < t[:, None]) & ~batch.is_source
    assert torch.equal(masked, values["corrupted"] == MASK)
    log_p = network.unembedding(network(values["corrupted"])).log_softmax(-1)
    s.close(log_p * (masked & batch.in_loss)[..., None], values["log_probs"])
    assert_loss_and_gradients(network, torch.div(*masked_loss(network, batch, t, masked, "even")), values)


def test_a_block_without_a_mask_gets_an_even_number_of_them():
    batch = s.random_rows((2,) * 500)
    block = block_numbers(batch.is_source, 4, from_target=True)
    draws = BlockDraws.draw(block, 4, s.rngs_of(batch))
    assert draws.masked(block, batch.is_source, force=True)[:, 2:].reshape(-1, 4).any(1).all()
    forced, t = draws.forced[:, 2:].reshape(-1, 4), draws.t[:, 2:].reshape(-1, 3, 4)
    assert (forced.sum(1).bincount() / 1500).tolist() == pytest.approx([0, 0.25, 0.25, 0.25, 0.25], abs=0.04)
    assert forced.float().mean(0).tolist() == pytest.approx([0.625] * 4, abs=0.04)
    assert (t == t[..., :1]).all()
    assert (t[:, 0] != t[:, 1]).all()


@torch.no_grad()
def test_the_bound_by_counted_masks_is_the_bound_by_times():
    network, batch = s.random_network(FAMILY), s.random_rows((3, 4) * 600)
    by_times = FAMILY.losses(network, batch, 0, None)["token_loss"][0].item()
    assert FAMILY.negative_log_likelihood(network, batch, 0)[0].item() == pytest.approx(by_times, rel=0.05)


@pytest.fixture
def passes(monkeypatch):
    """The state before each pass of a sampler, and the features that the pass gives."""
    seen, features_at = [], Unmasking._features_at

    def watched(self, where):
        seen.append((self.state[0].clone(), self.features(torch.tensor([0]))[0]))
        return features_at(self, where)

    monkeypatch.setattr(Unmasking, "_features_at", watched)
    return seen


RUNS = {"greedy": {}, "mdlm": {}, "three_steps": {"steps": 3}, "threshold": {"threshold": 0.3}}


@torch.no_grad()
@pytest.mark.parametrize(("name", "settings"), [*RUNS.items(), ("penalty", {"repetition_penalty": 1.5})])
def test_sampling_by_confidence_takes_the_recorded_steps(name, settings, passes):
    values, settings = s.case("e2d2", f"sample/{name}"), {"rule": "confidence", "steps": 4} | settings
    row, uniform = torch.cat([s.case("e2d2", "sample")["source"], torch.zeros(12).long()])[None], torch.zeros(1, 18, 2)
    if name == "mdlm":
        network, sampler = recorded_network(EncoderAlone), mdlm.MDLMSampler(block_size=4, **settings)
        written = mdlm.write(network, row, torch.arange(18)[None] >= 6, sampler, uniform)
    else:
        network = recorded_network()
        written = write(network, row, torch.tensor([6]), 4, E2D2Sampler(**settings), uniform)
    assert torch.equal(written[0, 6:], values["tokens"])
    done, before = 0, torch.full((4,), MASK)
    for (state, features), probs, after in zip(passes, values["probs"], values["blocks"], strict=True):
        here = slice(6 + done, 10 + done) if name == "mdlm" else slice(4)
        assert torch.equal(state[here], before)
        log_p = network.unembedding(features[here]).log_softmax(-1)
        log_p[:, values["tokens"][:done]] *= settings.get("repetition_penalty", 1)
        s.close(log_p.softmax(-1)[before == MASK], probs[before == MASK])
        done, before = (done, after) if MASK in after else (done + 4, torch.full((4,), MASK))


@torch.no_grad()
def test_ancestral_sampling_takes_the_recorded_steps(passes):
    values, network = s.case("e2d2", "sample/ancestral"), recorded_network()
    after, probs = values["blocks"].view(3, 3, 4), values["probs"].view(3, 3, 4, MASK)
    step = (after == MASK).sum(1)
    drawn_from = probs.gather(1, step[:, None, :, None].expand(3, 1, 4, MASK)).view(12, MASK)
    uniform = torch.stack([1 - (step.flatten() + 0.5) / 3, s.uniform_for(drawn_from, values["tokens"])], 1)
    written = write(network, torch.zeros(1, 12).long(), torch.tensor([0]), 4, E2D2Sampler(steps=3), uniform[None])
    assert torch.equal(written[0], values["tokens"])
    taken = [(block, k) for block in range(3) for k in step[block].unique()]
    for (state, features), (block, k) in zip(passes, taken, strict=True):
        s.close(network.unembedding(features).softmax(-1)[state == MASK], probs[block, k][state == MASK])


@torch.no_grad()
@pytest.mark.parametrize("sampler", [E2D2Sampler(steps=3), E2D2Sampler(rule="confidence", repetition_penalty=1.5)])
def test_the_caches_give_the_tokens_of_whole_passes(sampler):
    network, given = s.random_network(FAMILY), s.random_rows((3, 0, 6, 1, 5, 13, 2, 8))
    expected, uniform = given.tokens.masked_fill(~given.is_source, 1), uniform_rows(s.rngs_of(given), 14, 2)
    blocks = block_numbers(given.is_source, 4, from_target=True)
    for row in range(len(given)):
        state, block, earlier = expected[row : row + 1], blocks[[row]], torch.zeros(1, 13, dtype=torch.bool)
        masks = attention_masks(block, given.is_source[[row]])
        unmasking = Unmasking(state, network.unembedding, lambda _, z=state, m=masks: network(z, z, *m), sampler)
        for number in range(block.max() + 1):
            state[block == number] = 13
            unmasking.fill(block == number, uniform[[row]], earlier)
            earlier[0, state[block == number]] = True
            if earlier[0, 1]:
                break
    assert torch.equal(FAMILY.sample(network, given, sampler, s.rngs_of(given)), expected)
    assert (expected != 1)[~given.is_source].sum() > 10


@pytest.mark.parametrize(("released_masks", "step", "leaks"), [(False, 0, False), (True, 0, True), (True, None, False)])
def test_only_the_released_masks_let_a_position_see_its_token(released_masks, step, leaks):
    family = E2D2Family(FAMILY.shape, released_masks=released_masks)
    network, batch, calls = s.random_network(family), s.random_rows((5,)), []
    network.register_forward_pre_hook(lambda _, inputs: calls.append(inputs))
    family.losses(network, batch, 0, step)
    x, _, *masks = calls[0]
    z, seen = x.masked_fill(~batch.is_source, 13), []
    for position in range(5, 14):
        other = s.with_other_token(batch, 0, position).tokens
        seen.append(not torch.equal(network(x, z, *masks)[0, position], network(other, z, *masks)[0, position]))
    assert any(seen) == leaks
