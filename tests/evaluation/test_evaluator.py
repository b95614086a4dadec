from dataclasses import replace
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from elf_lightning import Pipeline, load_experiment
from elf_lightning.evaluation import evaluator
from elf_lightning.evaluation.reports.report import Report
from tests.running import elf, fit, report

pytestmark = pytest.mark.usefixtures("no_pictures")
MONITOR = "--trainer.callbacks+={class_path: ModelCheckpoint, monitor: samples/gen_ppl, dirpath: kept}"


@pytest.mark.parametrize("compiled", [True, False])
def test_a_compiled_networks_first_batch_is_not_timed(runs, monkeypatch, compiled):
    clock, calls, stream = SimpleNamespace(now=0), count(), Pipeline.stream

    def slow_at_first(*arguments, **options):
        clock.now += 1 if next(calls) else 1000
        return stream(*arguments, **options)

    monkeypatch.setattr(Pipeline, "stream", slow_at_first)
    monkeypatch.setattr(evaluator, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    monkeypatch.setattr(evaluator, "is_compiled", lambda _: compiled)
    elf("validate", "--weights", runs["pairs"], "--trainer.default_root_dir", "scored")
    report = Report.load(next(Path("scored").glob("samples/*")))
    seconds = [point.figures["seconds_per_sample"] * report.protocol.samples for point in report.points]
    assert seconds == pytest.approx([1 if compiled else 1000] + [1] * (len(seconds) - 1))


def test_a_callback_that_monitors_gen_ppl_takes_empty_samples_for_the_worst(jobs, monkeypatch):
    stream = Pipeline.stream

    def empty(*arguments, **options):
        return ([replace(sample, text="") for sample in batch] for batch in stream(*arguments, **options))

    monkeypatch.setattr(Pipeline, "stream", empty)
    fit("run", *jobs["text"], MONITOR, "--model.embedder", "GaussianTable", "--evaluation.sweep", "{}")
    states = torch.load(next(Path("kept").iterdir()))["callbacks"]
    assert [state["best_model_score"] > 1e30 for name, state in states.items() if "gen_ppl" in name] == [True]


def test_a_plain_trainer_keeps_an_evaluation_that_another_sampler_made(files, no_pictures):
    settings = {"data.train": str(files / "train.jsonl"), "evaluation.sweep": None, "trainer.default_root_dir": "run"}
    experiment = load_experiment("pairs", "baselines/ar", "smoke", settings=settings | {"trainer.max_steps": 1})
    experiment.trainer().fit(experiment.model, experiment.data)
    shown, hotter = Path("run/frontier.json").read_text(), experiment.changed({"sampler": {"temperature": 2.0}})
    hotter.trainer().validate(hotter.model, hotter.data, ckpt_path="run/checkpoints/last.ckpt", verbose=False)
    (beside,) = Path("run/evaluations").iterdir()
    assert Path("run/frontier.json").read_text() == shown and report(beside)["points"][0]["sampler"]["temperature"] == 2
