from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from elf_lightning import Pipeline, Sampler
from elf_lightning.callbacks.stopping import Stopped
from elf_lightning.core.rounds import RoundData
from elf_lightning.data.layout import Layout
from elf_lightning.families.common.embedding_cache import Prompts
from elf_lightning.families.elf.groups import Groups
from elf_lightning.families.elf.mmd import MMD
from elf_lightning.weights.loader import load_weights
from tests.families.test_second_device import THREE_STEPS, waits_in_steps  # noqa: F401
from tests.recorded import T5_SPECIAL
from tests.running import NO_SAMPLES, assert_same_run, checkpoint, elf, fault, refusal, report
from tests.training.ranks import on_two_ranks

pytestmark = pytest.mark.usefixtures("no_pictures")


def command(method, teacher, folder, *flags):
    job = ["distill", "--config", f"distill/{method}", "--config", "smoke", "--weights", teacher]
    brief = ["--trainer.accelerator", "cpu", "--evaluation.judge", "null", "--distill.sweep", "{steps: [2]}"]
    return [*job, *brief, "--trainer.default_root_dir", folder, *flags]


class Numbered:
    """Rows of different lengths."""

    def __init__(self, layout):
        self.layout = layout

    def __len__(self):
        return 1000

    def batch(self, index, slot):
        rows = [([5] * (1 + i % 3) * self.layout.has_source, [7] * (3 + i % 4)) for i in index]
        return self.layout.batch(rows, index, slot, T5_SPECIAL)


@pytest.mark.parametrize(
    ("source_length", "batch_size", "shape"), [(0, 80, (64, 2, 16)), (4, 160, (128, 32, 32)), (4, 5, (4, 2, 1))]
)
def test_a_step_has_the_published_rows_however_it_is_split(source_length, batch_size, shape):
    groups = Groups(RoundData(Numbered(Layout(12, source_length)), batch_size, 0, Path()), Prompts(0.3, 0), None)
    slots, (generated, size, decode) = batch_size + torch.arange(batch_size), shape
    batch, roles = groups(slots)
    assert (roles.group_size, len(batch)) == (size, generated + decode)
    assert len(batch.index.unique()) == decode + generated // (size if source_length else 1)
    by_row = roles.weights.sum(1)
    assert [by_row[:generated].sum(), by_row[generated:].sum()] == pytest.approx([generated, decode], rel=1e-5)
    parts = [groups(part) for part in slots.split(7 if batch_size > 7 else 1)]
    rows = [pair for rows, of in parts for pair in zip(rows.slot.tolist(), of.weights.sum(1).tolist(), strict=True)]
    assert sorted(row for row in rows if row[1]) == sorted(zip(batch.slot.tolist(), by_row.tolist(), strict=True))


def test_the_passes_before_the_trained_one_have_the_published_chances():
    assert Counter(MMD().passes_at(step, 0) for step in range(40)) == dict.fromkeys(range(4), 10)
    assert {MMD(first_pass_share=0, most_passes=4).passes_at(step, 0) for step in range(4)} == {1, 2, 3, 4}


def test_unset_lengths_are_the_published_ones_and_a_short_run_warms_its_average_up():
    family = SimpleNamespace(architecture=SimpleNamespace(depth=12))
    published, short = ([round.settings for round in MMD(max_steps=n).plan(family)] for n in (None, 200))
    assert [(s["trainer"]["max_steps"], "ema" in s) for s in published] == [(10_000, False), (5_500, False)]
    assert [(s["trainer"]["max_steps"], s["ema"]) for s in short] == [(200, {"warmup": True})] * 2


@pytest.fixture(scope="module")
def post_trained(runs, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("elf_lightning.evaluation.reports.plots.draw", lambda _: {})
        elf(*command("mmd", runs["text"], folder := tmp_path_factory.mktemp("mmd")))
    return folder


def test_the_students_bring_their_sampler_and_the_teacher_keeps_its_own(post_trained):
    first, second = (load_weights(post_trained / name) for name in ("round-mmd", "round-ird"))
    assert first.description.student["measured"]["bandwidth"] > 0
    assert second.description.student["teacher"] == second.description.origin == first.fingerprint
    assert Pipeline.from_pretrained(post_trained).sampler == Sampler(8, rule="refine")
    assert {point["sampler"]["rule"] for point in report(post_trained / "teacher")["points"]} == {"released"}
    assert all(name in (post_trained / "few_steps.md").read_text() for name in ("teacher", "mmd", "ird"))


def test_a_stopped_job_ends_the_same(runs, post_trained):
    job = command("mmd", runs["text"], "run", *NO_SAMPLES)
    with pytest.raises(Stopped):
        elf(*job, *fault("Signal", step=1, within="round-mmd"))
    elf(*job)
    assert_same_run("run/round-ird", post_trained / "round-ird")


def test_two_ranks_agree_with_one_though_a_group_lies_across_them(runs, post_trained):
    flags = ["--config", "hardware/ddp", "--model.micro_batch_size", 1, *NO_SAMPLES]
    on_two_ranks(*command("mmd", runs["text"], "run", *flags))
    for stage in "round-mmd", "round-ird":
        assert_same_run(Path("run", stage), post_trained / stage, 1e-4)


@pytest.mark.slow
def test_two_sharded_ranks_agree_with_one_on_pairs(runs):
    flags = ["--distill.ird_max_steps", 1, *NO_SAMPLES]
    elf(*command("mmd", runs["pairs"], "one", *flags))
    on_two_ranks(*command("mmd", runs["pairs"], "two", "--config", "hardware/fsdp", *flags))
    assert_same_run("two/round-ird", "one/round-ird", 1e-4)
    assert Pipeline.from_pretrained("two").sampler == Sampler(8, guidance=1.0, rule="refine_fresh")


@pytest.mark.slow
def test_a_job_with_a_budget_of_operations_can_be_repeated(runs):
    job = command("mmd", runs["text"], "run", "--model.schedule.max_operations", 1, *NO_SAMPLES)
    elf(*job)
    elf(*job)
    assert checkpoint("run/round-ird")["global_step"] == 1


def test_bad_settings_stop_before_training(runs, post_trained):
    job = command("mmd", runs["text"], "run")
    assert "no setting of MMD" in refusal(*job, "--distill.rounds", "[1]")
    assert "feature_block must be between 0 and 0" in refusal(*job, "--distill.feature_block", 1)
    assert "cannot hold a group of 5" in refusal(*job, "--distill.group_size", 5)
    assert not Path("run").exists()
    progressive = ["distill", "--weights", post_trained, "--trainer.default_root_dir", "again", *NO_SAMPLES]
    assert "no flow to distil" in refusal(*progressive)
    assert "was distilled with" in refusal(*command("mmd", runs["text"], post_trained), "--distill.bandwidth", 3)


@pytest.mark.slow
@pytest.mark.parametrize(("method", "task"), [("mmd", "text"), ("mmd", "pairs"), ("probe", "pairs")])
def test_no_step_waits_for_an_imitated_gpu(runs, method, task, waits_in_steps):  # noqa: F811
    elf(*command(method, runs[task], "run", *THREE_STEPS, *NO_SAMPLES))
    assert waits_in_steps[1::3] == [[]] * (2 if method == "mmd" else 1)
