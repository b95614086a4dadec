"""ReLF against the values recorded from its authors' code, and what we add to it."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from elf_lightning import Pipeline, load_experiment
from elf_lightning.callbacks.stopping import Stopped
from elf_lightning.core.losses import mean_loss
from elf_lightning.core.sampling import Extras
from elf_lightning.families.relf import ReLFFamily, bigrams, pairs, schedule, table
from elf_lightning.families.relf.network import DROPOUT_RANGE, ReLFNetwork, ReLFShape
from elf_lightning.families.relf.objective import Draws, relf_losses
from elf_lightning.families.relf.sampler import ReLFSampler, write
from elf_lightning.layers import chunked
from elf_lightning.layers.compilation import accelerate
from elf_lightning.weights.loader import load_weights
from elf_lightning.weights.model import empty_network
from tests.families import standins as s
from tests.families.shipped import STORIES, storyteller
from tests.running import NO_SAMPLES, assert_same_run, checkpoint, elf, fault, fit
from tests.training.ranks import on_two_ranks

pytestmark = pytest.mark.usefixtures("no_pictures")
TABLE, SCHEDULE, LOSS, SAMPLE = (s.case("relf", name) for name in ("table", "schedule", "loss", "sample"))
COUNTS = bigrams.bigram_matrix(TABLE["corpus"][:, :-1].flatten().numpy(), TABLE["corpus"][:, 1:].flatten().numpy(), 16)


def close(ours, theirs):
    ours = torch.as_tensor(ours).detach()
    assert ours.shape == theirs.shape and (ours - theirs).abs().max() <= 1e-5 * theirs.abs().max()


class StandIn(ReLFNetwork):
    """Has the recorded table and schedule. Its head is the identity, so `logits_of` gives f itself."""

    def __init__(self, logits_of):
        super().__init__(ReLFShape(1, 16, 1, 4), torch.arange(16), s.T5_SPECIAL)
        self.table, self.prior, self.schedule = TABLE["table"], TABLE["prior"], SCHEDULE["alpha_of_u"].float()
        self.unembedding.weight.data, self.logits_of, self.inputs = torch.eye(16), logits_of, []

    def forward(self, z, c, t, guidance, rows, dropout_keys=None):
        self.inputs.append((z, c.clone(), t))
        return self.logits_of(z, c, t, guidance)


def test_the_recorded_table():
    ours = table.token_table(COUNTS, 7, 4, 0.01)
    close(table.prior_of(COUNTS), TABLE["prior"])
    close(ours @ ours.T, TABLE["gram"])


def test_the_recorded_schedule():
    known, v = (TABLE["table"], TABLE["prior"].double()), SCHEDULE
    alphas = schedule.alpha_grid(schedule.end_alpha(*known, v["end_tokens"], v["end_noise"], 0.01, 100), 24)
    gains = schedule.gains(*known, COUNTS, 3, v["pairs"], v["noise"], alphas)
    close(gains, v["gains"])
    close(schedule.tabulate(alphas, gains, 33), v["alpha_of_u"])


def test_a_schedule_rises_where_the_gains_dip_or_are_nil():
    alphas = schedule.tabulate(np.arange(5.0), np.array([[0, 0.6, 0.4, 1.2, 1], [0, 0, 0, 0, 0]]), 5)
    assert alphas.tolist() == pytest.approx([0, 0.5, 1.5, 2.5, 4], abs=0.51) and (np.diff(alphas) > 0).all()


@pytest.mark.parametrize("numbers", [2**22, 40])
def test_the_recorded_loss_in_any_chunks(numbers, monkeypatch):
    monkeypatch.setitem(chunked.NUMBERS_AT_A_TIME, "cpu", numbers)
    v, f = LOSS, LOSS["f"].clone().requires_grad_()
    passes = iter([v["f0"][v["k"]], v["f1"][v["k"]], f])
    network = StandIn(lambda *_: next(passes))
    batch = s.batch_from(v["tokens"], torch.zeros_like(v["in_loss"]), v["in_loss"])
    loss = mean_loss(relf_losses(network, batch, Draws(v["u"].double(), v["guidance"], v["k"], v["noise"])))
    loss.backward()
    (_, first_c, _), (_, second_c, _), (z, c, t) = network.inputs
    assert not first_c.any() and torch.equal(second_c, c[v["k"]])
    analytic = network.analytic(z.flatten(0, 1), t.repeat_interleave(5)[:, None]).view(8, 5, 16)
    for name, ours in {"t": t, "analytic": analytic, "c": c, "loss": loss, "grad": f.grad}.items():
        close(ours, v[name])


@pytest.mark.parametrize(
    ("run", "momentum", "gamma"), [("euler", 0, 0), ("momentum", 0.7, 0), ("sde", 0, 2.25), ("both", 0.7, 24)]
)
def test_the_recorded_samples(run, momentum, gamma):
    def logits_of(z, c, *by_row):
        return torch.cat([z, c, torch.stack(by_row, 1)[:, None].expand(3, 5, 2)], -1) @ SAMPLE["weight"]

    network, noise = StandIn(logits_of), iter([SAMPLE["initial_noise"], *SAMPLE["step_noise"]])
    given = s.batch_from(torch.zeros(3, 5, dtype=torch.long), torch.zeros(3, 5, dtype=torch.bool))
    tokens = write(network, given, ReLFSampler(6, gamma, 1.7, momentum), noise.__next__, Extras())
    close(torch.stack([z for z, _, _ in network.inputs]), SAMPLE[f"{run}/states"])
    assert torch.equal(tokens, SAMPLE[f"{run}/tokens"])


def test_the_grids():
    network = StandIn(None)
    assert ReLFSampler(4, early_stop=2).times(network).tolist() == [0, 1 / 8, 2 / 8, 3 / 8]
    assert ReLFSampler(4, time_shift=3).times(network).tolist() == pytest.approx([i / (12 - 2 * i) for i in range(4)])
    along, alphas = ReLFSampler(4, time_grid="schedule"), SCHEDULE["alpha_of_u"]
    close(along.times(network), (alphas / (1 + alphas))[:32:8])
    close(along.times(network, strength=0.5), (alphas / (1 + alphas))[16:32:4])


@pytest.mark.parametrize(
    ("shape", "millions"),
    [({}, 138), ({"depth": 24, "width": 1056, "heads": 11}, 421), ({"depth": 32, "width": 1280, "heads": 20}, 784)],
)
def test_the_published_sizes(shape, millions):
    experiment = load_experiment("owt/relf", settings={f"model.network.{name}": n for name, n in shape.items()})
    network = empty_network(experiment.model.family, len(experiment.data.tokenizer), s.T5_SPECIAL)
    assert round(sum(weight.numel() for weight in network.parameters()) / 1e6) == millions


def test_the_smoothing_is_the_one_that_made_the_counts():
    rng, q = np.random.default_rng(0), np.full(200, 1 / 200)
    rows = rng.dirichlet(16 * q, 200)
    seen, held_out = (bigrams.csr_array(rng.multinomial(60, rows).astype(float)) for _ in range(2))
    assert bigrams.best_smoothing(seen, held_out, 0.5) == 16


def test_tokens_with_the_same_neighbours_get_rows_of_their_own():
    rows = table.token_table(bigrams.bigram_matrix(np.array([0, 0, 1, 2]), np.array([1, 2, 0, 0]), 5), 1, 8, 0.01)
    assert rows.shape == (5, 8) and torch.pdist(torch.from_numpy(rows)).min() > 0.01


def test_counting_reads_a_bounded_sample_in_parts(monkeypatch):
    data = load_experiment("text", "smoke", settings={"data.train": STORIES * 40, "data.length": 12}).data
    rows, token_ids = data.rows("train"), data.rows("train").token_ids(with_sources=True)
    whole = sum(bigrams.count_bigrams(rows, token_ids, 10**6))
    assert whole.sum() == rows.tokens and 100 <= sum(bigrams.count_bigrams(rows, token_ids, 100)).sum() <= 112
    monkeypatch.setattr(bigrams, "_TOKENS_AT_A_TIME", 30)
    assert not (sum(bigrams.count_bigrams(rows, token_ids, 10**6)) - whole).count_nonzero()


def random_network(family):
    network = s.random_network(family, 16)
    network.table, network.prior, network.schedule = TABLE["table"], TABLE["prior"], SCHEDULE["alpha_of_u"].float()
    return network


def test_dropout_drops_its_share_independently():
    block = random_network(ReLFFamily(ReLFShape(1, 32, 2, 4, 0.25))).blocks[0]
    embedded, keys = torch.randn(1, 1, 128), torch.randint(DROPOUT_RANGE, (1, 20_000, 1))
    plain, dropped = (torch.cat([gate for *_, gate in block.modulations(embedded, *k)], -1) for k in ([], [keys]))
    kept = (dropped / plain)[0].detach()
    assert (kept.mean(0) - 1).abs().max() < 0.02 and ((kept == 0).float().mean(0) - 0.25).abs().max() < 0.02
    assert (kept.T.corrcoef() - torch.eye(64)).abs().max() < 0.05


def test_a_rows_loss_is_its_own_also_when_recomputed_and_in_bf16():
    family, batch = ReLFFamily(ReLFShape(2, 16, 2, 4)), s.random_rows()
    network = random_network(family)

    def gradient(parts):
        network.zero_grad()
        sum(family.losses(network, part, 0, 0)["token_loss"][0] for part in parts).backward()
        return torch.cat([weight.grad.flatten() for weight in network.parameters()])

    whole = gradient([batch])
    assert (
        family.losses(network, batch, 0, None)["token_loss"][0] != family.losses(network, batch, 0, 0)["token_loss"][0]
    )
    for bf16, tolerance in (False, 1e-4), (True, 0.2):
        accelerate(network, bf16, compile_blocks=False, checkpoint_activations=True)
        s.close(gradient(batch.split(2)), whole, tolerance)


def test_a_source_hides_the_state_at_its_positions():
    network, batch = random_network(ReLFFamily(ReLFShape(1, 16, 2, 4))), s.random_rows()
    z, t = torch.randn(5, 14, 4), torch.rand(5)
    features, other = network(z, z, t, t, batch), z + batch.is_source[..., None]
    assert torch.equal(network(other, other, t, t, batch), features)
    assert torch.equal(network(z, z, t, t, s.with_other_token(batch, 0, 5)), features)
    assert not torch.equal(network(z, z, t, t, s.with_other_token(batch, 0, 1))[0, 5], features[0, 5])


def test_rewriting_given_noise_and_a_trajectory():
    writer, noise = storyteller("ReLF"), torch.randn(1, 12, 32)
    assert writer(STORIES, rewrite=0.0) == STORIES
    (first,), (second,) = (
        next(writer.stream([""], seed=seed, noise=noise, sampler={"gamma": 0, "steps": 3}, trajectory=True))
        for seed in (0, 1)
    )
    assert first == second and len(first.trajectory) == first.passes == 3 and first.trajectory[-1] == first.text


@pytest.fixture(scope="module")
def teacher(jobs, tmp_path_factory):
    return fit(tmp_path_factory.mktemp("relf") / "run", *jobs["pairs"], "--config", "baselines/relf", *NO_SAMPLES)


def test_fine_tuning_keeps_the_table_and_gives_new_tokens_rows(teacher):
    Path("new.csv").write_text("source,target\n" + "der Hund,the dog sees a volcano\nein Baum,a tree in Paris\n" * 5)
    run = fit("run", "--weights", teacher, "--data.train", "new.csv", "--trainer.max_steps", 1, *NO_SAMPLES)
    before, after = (load_weights(folder).tensors for folder in (teacher, run))
    is_old = torch.isin(after["unembedding.token_ids"], before["unembedding.token_ids"][before["prior"] > 0])
    for name in "table", "prior":
        assert torch.equal(after[name][is_old], before[name][before["prior"] > 0])
    assert torch.equal(after["schedule"], before["schedule"]) and (after["prior"][~is_old] > 0).sum() >= 3
    assert F.pdist(after["table"][after["prior"] > 0]).min() > 0.01


def test_reflow_blends_resumes_with_its_pairs_and_agrees_on_two_ranks(teacher, monkeypatch):
    def command(folder, *flags):
        rounds = ["--distill.rounds", "[4,2]", "--distill.max_steps", "3", "--distill.pairs", "7"]
        return ["distill", "--weights", teacher, *rounds, *NO_SAMPLES, "--trainer.default_root_dir", folder, *flags]

    elf(*command("whole"))
    original = load_weights(teacher).tensors
    for folder, share in ("whole/steps-4", 0.7), ("whole/steps-2", 0.55):
        result, raw = (load_weights(folder, raw=raw).tensors["unembedding.weight"] for raw in (False, True))
        s.close(result, share * original["unembedding.weight"] + (1 - share) * raw)
    assert load_weights("whole").description.student["teacher"] == load_weights("whole/steps-4").fingerprint
    assert Pipeline.from_pretrained("whole").sampler == replace(ReLFSampler(), steps=2, gamma=0)

    on_two_ranks(*command("two", "--config", "hardware/fsdp"))
    assert_same_run("two/steps-2", "whole/steps-2", 1e-3)

    with pytest.raises(Stopped):
        elf(*command("stopped", *fault("Signal", step=2, within="steps-2")))
    with next(Path("stopped/steps-2/pairs").glob("*/*.bin")).open("ab") as file:
        file.write(b"cut short")
    monkeypatch.setattr(pairs, "write", None)  # the teacher is not asked again
    elf(*command("stopped"))
    assert_same_run("stopped/steps-2", "whole/steps-2")
    assert checkpoint("stopped/steps-2")["global_step"] == 3


def test_a_pair_is_the_teachers_sample_of_its_noise(tmp_path):
    network = storyteller("ReLF").network
    data = load_experiment("text", "smoke", settings={"data.train": STORIES * 40, "data.length": 12}).data
    of_round = pairs.RoundData(data.rows("train"), 3, 0, tmp_path)
    made = pairs.TeacherPairs(network, 4, 6, of_round, lambda batch, _: batch, None)
    (batch, noise), (again, same_noise) = made(torch.arange(6)), made(torch.arange(9, 12))
    classes = write(network, batch, ReLFSampler(4, 0, 1), lambda: noise, Extras())
    assert torch.equal(network.token_ids[classes], batch.tokens) and not torch.equal(noise[0], noise[1])
    assert torch.equal(again.tokens, batch.tokens[3:]) and torch.equal(same_noise, noise[3:])
