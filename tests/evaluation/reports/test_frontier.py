from dataclasses import asdict, replace
from pathlib import Path

import pytest

from elf_lightning import ElfError, Sampler, load_experiment
from elf_lightning.evaluation import sweep
from elf_lightning.evaluation.metrics.marks import marks
from elf_lightning.evaluation.metrics.scores import GPT2_LARGE
from elf_lightning.evaluation.reports import plots, published, tables
from elf_lightning.evaluation.reports.frontier import gen_ppl_at
from elf_lightning.evaluation.reports.markup import Table
from elf_lightning.evaluation.reports.report import Point, Protocol, Report
from elf_lightning.weights.fingerprint import Fingerprint, differing
from tests.running import elf, refusal

SOUND = {"repeated_4grams": 0.01, "distinct": 1.0, "empty": 0.0, "word_entropy": 5.0, "seconds_per_sample": 1.0}
REAL = SOUND | {"gen_ppl": 16.0, "entropy": 5.43}
PAPER = Protocol("text", 1024, 0, GPT2_LARGE, "gen_ppl", 1000, "Skylion007/openwebtext:plain_text#train text")


def point(guidance, entropy, gen_ppl):
    return Point.over_seeds(
        asdict(Sampler(guidance=guidance)), [SOUND | {"entropy": entropy, "gen_ppl": gen_ppl}], REAL
    )


def run(protocol=PAPER, factor=1):
    points = [point(1, 5.4, 100 * factor), point(2, 5.2, 25 * factor), point(3, 0.64, 1.7)]
    return Report("run", 1, protocol, points, REAL, [0], {"tokens": 5e6, "operations": 2e12, "earlier_operations": 0})


def legend(report):
    return [text.get_text().strip() for text in plots.draw([report])["frontier"].legends[0].get_texts()]


def test_a_collapsed_point_is_marked_and_never_the_best():
    assert [p.collapsed for p in run().points] == [False, False, True]
    assert run().best().figures["gen_ppl"] == 25
    assert "collapsed" in next(line for line in tables.points_table(run()).text().splitlines() if "1.70" in line)
    assert {"collapsed", "held-out real text"} <= set(legend(run()))


@pytest.mark.parametrize(
    "change",
    [{"repeated_4grams": 0.4}, {"empty": 0.9}, {"distinct": 0.1}, {"entropy": 6.9}, {"gen_ppl": 900}, {"copied": 0.5}],
)
def test_what_else_counts_as_collapsed(change):
    assert marks(REAL | change, REAL) and not marks(REAL | {"entropy": 5.04}, REAL)


def test_matched_entropy_interpolates_and_never_extrapolates_or_leans_on_a_collapse():
    assert [gen_ppl_at(run().points, entropy) for entropy in (5.5, 5.4, 5.3, 3.0)] == [
        None,
        100,
        pytest.approx(50),
        None,
    ]


def test_seeds_give_a_mean_and_a_standard_error():
    both = Point.over_seeds({}, [REAL | {"gen_ppl": 10}, REAL | {"gen_ppl": 14}], REAL)
    assert (both.figures["gen_ppl"], both.errors["gen_ppl"]) == pytest.approx((12, 2))


def test_a_sweep_is_every_combination_after_the_models_own_sampler():
    found = sweep.samplers(Sampler(steps=8), [{"steps": [4, 8], "rule": ["released", "printed"]}, {"gamma": 0}])
    assert (
        len(found) == 5
        and found[0] == Sampler(steps=8)
        and list(differing(list(map(asdict, found)))) == ["steps", "gamma", "rule"]
    )
    for bad in {"guidence": [1]}, {"guidance": ["high"]}:
        with pytest.raises(ElfError, match="sweep"):
            sweep.samplers(Sampler(), bad)


def test_published_points_appear_only_under_the_papers_protocol():
    assert {"ELF-B (published)", "Duo+DCD (published)"} <= set(legend(run()))
    assert not any("published" in label for label in legend(run(replace(PAPER, length=64))))
    for change in {"judge": "openai-community/gpt2"}, {"samples": 8}, {"data": "mine"}:
        assert not published.published(replace(PAPER, **change))


def test_each_papers_points_keep_to_its_own_protocol():
    def systems(*reports):
        legend = plots.draw(reports)["frontier"].legends[0]
        return {text.get_text().split()[0] for text in legend.get_texts() if "published" in text.get_text()}

    more_samples = run(replace(PAPER, samples=1024))
    relf = replace(more_samples, fingerprint=Fingerprint({"data.tokenizer": "openai-community/gpt2"}))
    assert "ReLF-Small" in systems(relf) and not systems(more_samples) and not systems(relf, run())
    of_elf = {result.system for result in published.published(PAPER)}
    assert "ELF-B+MMD+IRD" in of_elf and not of_elf & (systems(relf) | {"ELF+MMD"})


@pytest.mark.parametrize(
    ("experiment", "samples", "figures"),
    [
        ("owt/elf_b", 1000, {"gen_ppl": 24.08, "entropy": 5.15}),
        ("owt/elf_m", 1000, {"gen_ppl": 21.69, "entropy": 5.18}),
        ("owt/elf_l", 1000, {"gen_ppl": 23.31, "entropy": 5.28}),
        ("distill/owt_elf_b_student", 1000, {"gen_ppl": 23.18, "entropy": 5.07}),
        ("wmt14/elf_b", 3003, {"bleu": 26.4}),
        ("xsum/elf_b", 11334, {"rouge1": 36.0, "rouge2": 12.2, "rougeL": 27.8}),
    ],
)
def test_each_release_is_tested_by_the_papers_protocol(experiment, samples, figures):
    built = load_experiment(experiment)
    settings, data, sampler = built.settings, built.data, built.model.sampler
    layout, evaluation = data.layout, settings["evaluation"]
    sampler = sampler if layout.has_source else sampler.unconditional()
    protocol = Protocol(
        layout.task,
        layout.length,
        layout.source_length,
        built.evaluation.judge_name(layout.has_source),
        "",
        samples,
        data.name_of("test"),
    )
    assert published.paper_figures(protocol, evaluation["paper_system"], asdict(sampler)) == figures
    for change in {"noise_scale": 0}, {"momentum": 0.7}, {"early_stop": 8}, {"time_shift": 32}, {"rule": "renoise"}:
        assert not published.paper_figures(protocol, evaluation["paper_system"], asdict(sampler) | change)
    assert not published.published(replace(protocol, prompt_tokens=8))
    assert (
        published.paper_figures(protocol, evaluation["paper_system"], asdict(sampler) | {"time_grid": "uniform"}) == {}
    )


def test_frontier_compares_runs_at_matched_entropy(capsys, monkeypatch):
    figures = plots.draw([run(), run(factor=2)])
    assert set(figures) == {"frontier", "steps", "seconds", "passes"}
    monkeypatch.setattr(plots, "draw", lambda _: {"frontier": figures["frontier"]})
    run().save(Path("one")), run(factor=2).save(Path("two $"))
    elf("frontier", "one", "two $", "--entropy", 5.3, 5.0, "--output", "out")
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in capsys.readouterr().out.splitlines()]
    assert ["one", "50.0", "–"] in rows and ["two $", "100.0", "–"] in rows
    assert ["one", "guidance=2", "25.00", "5.200", "1", "5e+06 + unknown earlier", "2e+12", ""] in rows
    assert {path.name for path in Path("out").iterdir()} == {
        *(f"frontier.{kind}" for kind in ("png", "pdf", "svg")),
        *(f"comparison.{kind}" for kind in ("md", "csv", "tex")),
    }


@pytest.mark.parametrize("change", [{"judge": "other"}, {"length": 64}])
def test_frontier_refuses_to_mix_judges_or_lengths(change):
    run().save(Path("one")), run(replace(PAPER, **change)).save(Path("two"))
    assert f"their {next(iter(change))} differs" in refusal("frontier", "one", "two")
    assert "holds no frontier.json" in refusal("frontier", "one", "three")


def test_users_text_stays_text_in_tensorboard():
    from tensorboard.plugin_util import markdown_to_safe_html

    page = markdown_to_safe_html(Table(["Sample"], [["![a](http://b) <b>c</b> | *d* _e_ www.f.org\n# g"]]).markdown())
    assert page.count("<td>") == 1 and not any(tag in page for tag in ("<img", "<b>", "<em>", "<a", "<h1"))


def test_a_sampler_without_steps_and_a_users_own_figure_survive(tmp_path):
    runs = [SOUND | {"entropy": 5.4, "gen_ppl": 30, "passes": 900, "rhymes": 0.125, "signature": "text"}]
    points = [Point.over_seeds({"candidates": 1, "temperature": heat}, runs, REAL) for heat in (1.0, 0.5)]
    Report("ar", 1, PAPER, points, REAL, [0], family="AR", trained_share=0.25).save(tmp_path)
    report = Report.load(tmp_path)
    shown, sheet = tables.points_table(report).text(), (tmp_path / "frontier.csv").read_text()
    assert all(part in text for part in ("temperature", "rhymes", "0.125") for text in (shown, sheet))
    assert all(
        "trained on 25%" in t for t in (shown, tables.runs_table([report]).text(), tables.steps_table([report]).text())
    )
    assert all("trained on 25%" in plot.get_suptitle() for plot in plots.draw([report]).values()) and ",0.25" in sheet
    assert set(plots.draw([report, run()])) == {"frontier", "passes", "seconds"}


def test_a_folders_plots_show_one_evaluation(tmp_path):
    for name in "steps.png", "mine.png":
        (tmp_path / name).touch()
    plots.save(plots.draw([run()]), tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {"frontier.png", "mine.png"}
