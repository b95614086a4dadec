"""The questions that a result's fingerprint answers, apart from those of `elf compare`."""

import csv
import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

from elf_lightning import Sampler
from tests.running import elf, fit, records, refusal, report

pytestmark = pytest.mark.usefixtures("no_pictures")
ONE_SAMPLE = ["--evaluation.num_samples", 1, "--evaluation.sweep", "{}"]


@dataclass(frozen=True)
class Heun(Sampler):
    pass


@pytest.fixture
def job(jobs):
    return [*jobs["pairs"], "--config", "baselines/ar", "--config", "smoke", "--trainer.max_steps", 1, *ONE_SAMPLE]


def compared(*paths):
    elf("frontier", *paths)
    with Path("runs/comparison/comparison.csv").open() as file:
        return list(csv.DictReader(file))


def as_released(file):
    """Rewrites a result as release 0.2.0 stored it."""
    content = json.loads(file.read_text())
    training = content.pop("fingerprint", {}).get("training")
    content.pop("format_version", None)
    if "points" in content and training:
        settings = {key: value for key, value in training.items() if key.startswith(("seed", "model.", "data."))}
        content |= {"settings": settings | {"data.train": "0123456789abcdef"}}
    file.write_text(json.dumps(content | ({"format_version": 2} if "points" in content else {})))


def test_only_runs_from_the_same_start_with_the_same_settings_are_seeds_of_one_experiment(job):
    fit("scratch", *job)
    fit("faster", *job, "--seed", 1, "--model.optimizer.lr", 0.5)
    fit("tuned", *job, "--seed", 2, "--weights", "scratch")
    rows = compared("scratch", "faster", "tuned")
    assert [row["run"] for row in rows] == ["scratch", "faster", "tuned"]
    assert [row["model.optimizer.lr"] == "0.5" for row in rows] == [False, True, False]
    assert [row["start"] == "scratch" for row in rows] == [True, True, False]
    assert "| model.optimizer.lr " in Path("runs/comparison/comparison.md").read_text()
    assert not any(str(Path.cwd().parent) in file.read_text() for file in Path().glob("*/frontier.json"))
    fit("tuned_from_faster", *job, "--seed", 3, "--weights", "faster")
    assert len(compared("tuned", "tuned_from_faster")) == 2
    for name in "scratch", "tuned":
        as_released(Path(name, "frontier.json"))
    assert [row["run"] for row in compared("scratch", "tuned")] == ["scratch", "tuned"]


@pytest.mark.parametrize("is_released", [False, True])
def test_another_sampler_stands_beside_the_runs_result(runs, is_released):
    run = shutil.copytree(runs["pairs"], Path("run"))
    if is_released:
        as_released(run / "frontier.json")
    before = report(run)
    Path("heun.yaml").write_text(f"sampler: {{class_path: {__name__}.Heun}}")
    elf("validate", "--weights", run, "--config", "heun.yaml", "--evaluation.sweep", "{}")
    assert report(run) == before
    elf("validate", "--weights", run, "--evaluation.sweep", "{}", "--evaluation.seeds", "[5]")
    assert report(run)["seeds"] == [5]
    rows = [(row["run"], row["sampler.class_path"]) for row in compared(run)]
    assert rows == [("run", ""), ("run (Heun)", f"{__name__}.Heun")]


def test_best_is_not_given_up_for_a_score_taken_another_way_nor_the_result_for_an_earlier_step(job, monkeypatch):
    scores = iter([9.0, 5.0, 1.0, 2.0, 10.0])
    monkeypatch.setattr(
        "elf_lightning.evaluation.evaluator.against_references", lambda *_, **__: {"bleu": next(scores)}
    )
    monkeypatch.setattr("elf_lightning.evaluation.reports.report.marks", lambda *_: [])
    job += ["--evaluation.every_n_steps", 1, "--trainer.max_steps", 2]
    saved = fit("run", *job) / "checkpoints"
    as_released(saved / "best.json"), as_released(Path("run/frontier.json"))
    fit("run", *job)  # scores nothing again
    fit("run", *job, "--evaluation.num_samples", 2)
    assert (saved / "best.ckpt").samefile(saved / "step-00000001.ckpt")
    assert (saved / "best-2.ckpt").samefile(saved / "step-00000002.ckpt")
    elf("validate", "--weights", saved / "best.ckpt", "--evaluation.num_samples", 2)
    assert [(row["run"], row["bleu"]) for row in compared("run")] == [("run", "1.0"), ("run (step=1)", "2.0")]
    fit("run", *job, "--trainer.max_steps", 3)
    assert (saved / "best.ckpt").samefile(saved / "step-00000003.ckpt")


def test_another_systems_outputs_are_matched_by_their_sources(runs):
    samples = records(next(runs["pairs"].glob("samples/*/*=*.jsonl")))
    rows = [{"source": f" {row['source']}", "generated": row["reference"]} for row in reversed(samples)]
    Path("reversed.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    Path("reversed.csv").write_text("Source;generated\n" + "".join(";".join(row.values()) + "\n" for row in rows))
    assert [float(row["chrf"]) for row in compared(runs["pairs"], "reversed.jsonl", "reversed.csv")[-2:]] == [100, 100]
    Path("other.jsonl").write_text(Path("reversed.jsonl").read_text().replace('"source": "', '"source": "x', 1))
    assert "has no output for the source" in refusal("frontier", runs["pairs"], "other.jsonl")


def test_generated_outputs_may_be_called_json(runs, files):
    elf("generate", "--weights", runs["pairs"], "--input", files / "validation.jsonl", "--output", "x.json")
    assert compared(runs["pairs"], "x.json")[-1]["run"] == "x"
