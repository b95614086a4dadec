"""A set's grid over settings."""

import csv
import json
import shlex
from dataclasses import replace
from pathlib import Path

import pytest

from elf_lightning.commands import arguments, compare
from elf_lightning.commands.sets import read_set
from elf_lightning.evaluation.reports import grids, plots
from elf_lightning.evaluation.reports.report import Point, Protocol, Report
from tests.running import checkpoint, elf, refusal, report


def write_set(grid, runs=None):
    Path("mine.yaml").write_text(json.dumps({"grid": grid, "runs": runs or {"a": "fit --config quickstart"}}))


def test_each_point_is_trained_once_and_has_its_row(jobs, monkeypatch, capsys, no_pictures):
    ran = []
    monkeypatch.setattr(compare, "_run", lambda words: ran.append(words) or elf(*words) or True)
    monkeypatch.setattr(plots, "write", lambda figure, stem, formats: None)
    job = ["fit", *jobs["pairs"], "--config", "baselines/ar", "--trainer.max_steps", 1, "--evaluation.sweep", "{}"]
    for rates in [0.01], [0.01, 0.03]:
        write_set({"model.optimizer.lr": rates, "model.micro_batch_size": [5]}, {"ar": shlex.join(map(str, job))})
        elf("compare", "mine.yaml")
    assert len(ran) == 2 and "| Run   | model.optimizer.lr   | model.micro_batch_size" in capsys.readouterr().out
    rows = list(csv.DictReader(Path("runs/mine/grid.csv").read_text().splitlines()))
    for row, rate in zip(rows, [0.01, 0.03], strict=True):
        run = f"runs/mine/ar/lr={rate},micro_batch_size=5/seed-0"
        assert json.loads(checkpoint(run)["elf"])["settings"]["model"]["optimizer"]["lr"] == rate
        assert float(row["model.optimizer.lr"]) == rate
        assert float(row["word_entropy"]) == report(run)["points"][0]["figures"]["word_entropy"]


def test_a_student_has_the_teacher_of_its_point_and_no_value_leaves_the_folder(capsys):
    runs = {"a": "fit --config quickstart", "b": "distill --weights @a"}
    write_set({"data": {"train": ["../x.txt", "..\\x.txt"]}, "evaluation.seeds": [[0, 1]]}, runs)
    elf("compare", "mine.yaml", "--dry_run")
    lines = list(map(shlex.split, capsys.readouterr().out.splitlines()))
    folders = [Path(line[-1]) for line in lines]
    assert len(set(folders)) == 4 and all(len(folder.parts) == 5 and ".." not in folder.parts for folder in folders)
    assert [line[3] for line in lines[1::2]] == list(map(str, folders[::2])) and "[0, 1]" in lines[0]


def test_a_class_does_not_drop_an_argument_that_the_grid_varies():
    write_set({"model.optimizer.lr": [0.5], "model.optimizer": ["AdamW"]})
    (run,) = read_set("mine.yaml").over_seeds(Path("out"), [])
    optimizer = arguments.read("fit", run.commands[0][1:]).experiment().settings["model"]["optimizer"]
    assert (optimizer["class_path"], optimizer["lr"]) == ("AdamW", 0.5)


@pytest.mark.parametrize(
    "grid, message",
    [
        ({"seed": [1]}, "sets seed itself"),
        ({"lr": [1]}, "'lr' is no setting"),
        ({"ema.decay": 0.9}, "needs a list"),
        ({"ema.decay": [0.9, 0.9]}, "twice"),
        ({"data.length": [8]}, "the set's grid varies it"),
        ({f"model.{name}": list(range(99)) for name in "abcdef"}, "the limit is 1,000"),
        (["ema.decay"], "map each setting"),
    ],
)
def test_a_bad_grid_is_refused(grid, message):
    write_set(grid)
    assert message in refusal("compare", "mine.yaml", "--data.length=9", "--dry_run")


def test_the_plot_has_the_quality_against_each_setting_and_only_like_runs_have_a_best():
    def run(rate, optimizer, bleu):
        point = Point({"steps": 2}, {"bleu": bleu, "word_entropy": 2.0}, collapsed=bleu > 50)
        made = Report("a", 1, Protocol("pairs", 32, 16, None, "bleu", 8), [point], {}, [0])
        return grids.GridRun("a", {"model.optimizer.lr": rate, "model.optimizer": optimizer}, made)

    runs = [run("0.1", "Muon", 99.0), run("0.01", "Muon", 20.0), run("0.1", "AdamW", 5.0), run("0.01", "AdamW", 10.0)]
    by_rate, _, by_optimizer, _ = grids._plot(runs).axes
    assert [line[0].get_xydata().tolist() for line in by_rate.containers] == [
        [[0.01, 20], [0.1, 99]],
        [[0.01, 10], [0.1, 5]],
    ]
    assert [label.get_text() for label in by_optimizer.get_xticklabels()] == ["Muon", "AdamW"]
    assert [row[-1] for row in grids._table(runs).rows] == ["collapsed", "best", "", ""]
    longer = replace(runs[0].report, protocol=replace(runs[0].report.protocol, length=64))
    table = grids._table([*runs, runs[0]._replace(report=longer)])
    assert "length differs" in table.notes[0] and "best" not in [row[-1] for row in table.rows]
