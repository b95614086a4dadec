import csv
import json
from pathlib import Path
from statistics import fmean

import pytest

from elf_lightning.evaluation.metrics.fidelity import FidelityJudge
from elf_lightning.evaluation.reports import plots
from elf_lightning.evaluation.reports.report import Report
from tests.evaluation.entailment import save_fidelity_judge
from tests.running import elf, fit, records, refusal, report
from tests.training.ranks import on_two_ranks

draw = plots.draw
pytestmark = pytest.mark.usefixtures("no_pictures")


@pytest.fixture
def job(jobs):
    flags = ["--config", "baselines/mdlm", "--config", "smoke", "--trainer.max_steps", 1, "--evaluation.num_samples", 7]
    flags += [
        "--evaluation.sweep",
        "{steps: [1, 2]}",
        "--evaluation.fidelity_judge",
        save_fidelity_judge(Path("nli").resolve()),
    ]
    return [*jobs["pairs"], *flags]


def table(path):
    with Path(path).open() as file:
        return list(csv.DictReader(file))


def fidelity(run):
    return [(point["figures"]["entailed"], point["figures"]["contradicted"]) for point in report(run)["points"]]


def test_fidelity_reaches_every_point_table_and_plot(job, capsys):
    run = fit("run", *job, "--evaluation.fidelity", "true", "--evaluation.premise", "source")
    result, (folder,) = Report.load(run), run.glob("samples/*")
    assert "Fidelity is judged by nli, against the source." in capsys.readouterr().out
    for point in result.points:
        rows = table(folder / f"{result.label(point)}.scores.csv")
        for name in "entailed", "contradicted", "rouge1":
            assert fmean(float(row[name]) for row in rows) == pytest.approx(point.figures[name])
    samples = folder / f"{result.label(result.points[0])}.jsonl"
    flags = ["--reference_column", "reference", "--fidelity", "--fidelity_judge", "nli", "--premise", "source"]
    elf("score", samples, "--references", samples, *flags)
    figures = json.loads(capsys.readouterr().out)
    assert figures["references"].items() <= result.real.items()
    assert (figures["entailed"], figures["contradicted"]) == fidelity(run)[0] != (0, 0)
    for name in "passes", "seconds":
        assert [axes.get_ylabel() for axes in draw([result])[name].axes[2:]] == ["Entailed (%)", "Contradicted (%)"]

    Path("other.jsonl").write_text("".join(json.dumps(row) + "\n" for row in records(samples)[::-1]))
    elf("frontier", run, "other.jsonl")
    first, *_, other = table("runs/comparison/comparison.csv")
    assert (other["entailed"], other["contradicted"]) == (first["entailed"], first["contradicted"])

    # Another premise gives other figures, which neither replace these nor stand beside them.
    elf("validate", "--weights", run, "--evaluation.premise", "reference")
    assert report(run)["protocol"]["premise"] == "source" and len(list(run.glob("evaluations/*"))) == 1
    elf("frontier", run)
    assert "entailed" not in table("runs/comparison/comparison.csv")[0]
    elf("export", "--weights", run, "--output", "export")
    assert "fidelity" not in json.loads(Path("export/config.json").read_text())["settings"]["evaluation"]


def test_fidelity_is_off_until_asked_for_and_the_same_on_two_ranks(job, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delattr(FidelityJudge, "__init__")
        run = fit("run", *job, "--evaluation.premise", "source")
    assert report(run)["protocol"]["premise"] is None and "entailed" not in report(run)["points"][0]["figures"]
    before = Report.load(run).fingerprint
    elf("validate", "--weights", run, "--evaluation.fidelity", "true")
    assert Report.load(run).fingerprint.ranks_with(before) and not (run / "evaluations").exists()
    on_two_ranks(
        "validate", "--weights", run, "--evaluation.quality", "contradicted", "--trainer.default_root_dir", "2"
    )
    assert fidelity("2") == fidelity(run)
    assert Report.load(Path("2")).protocol.loss({"contradicted": 5}) == 5


def test_text_has_no_fidelity(jobs):
    flags = ["--config", "baselines/mdlm", "--config", "smoke", "--evaluation.fidelity", "true"]
    assert "evaluation.fidelity needs pairs" in refusal("fit", *jobs["text"], *flags)
