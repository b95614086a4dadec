import csv
import json
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import pytest

from elf_lightning.evaluation.reports import plots
from elf_lightning.evaluation.reports.markup import Table
from elf_lightning.evaluation.reports.report import Point, Protocol, Report
from elf_lightning.evaluation.reports.runs import find_runs, over_training_seeds
from elf_lightning.weights.fingerprint import Fingerprint
from tests.running import elf, events, records, refusal

TEXT = Protocol("text", 32, 0, "judge", "gen_ppl", 100)


def report(seed, gen_ppl=20.0, count=2, **settings):
    figures = [{"gen_ppl": gen_ppl + i / 20, "entropy": 3 + i / 200, "passes": 9} for i in range(count)]
    points = [Point({"steps": 8, "guidance": 1.0 + i}, own) for i, own in enumerate(figures)]
    return Report(
        "run", 1, TEXT, points, {}, [0], fingerprint=Fingerprint({"seed": seed, "step": 1, "width": 8} | settings)
    )


def sheet():
    with Path("runs/comparison/comparison.csv").open() as file:
        return list(csv.DictReader(file))


def test_runs_that_differ_only_in_their_seed_are_joined():
    for seed, gen_ppl in enumerate((10, 20, 30)):
        report(seed, gen_ppl).save(Path(f"set/base/seed-{seed}"))
        report(seed, width=9).save(Path(f"set/wide_s{seed}"))
    report(0).save(Path("set/copy"))
    report(7, step=2).save(Path("set/longer"))
    Path("set/loop").symlink_to(".")
    joined = over_training_seeds([run.report for run in find_runs([Path("set"), Path("set/copy")])])
    assert [own.title for own in joined] == ["base (3 seeds)", "copy", "longer", "wide (3 seeds)"]
    assert (joined[0].points[0].figures["gen_ppl"], joined[0].points[0].errors["gen_ppl"]) == (20, 10)


def test_a_runs_name_stays_text_in_every_table(no_pictures):
    report(0).save(Path("set/=1+1")), report(0).save(Path("set/[1e3]")), report(0).save(Path("set/1e3"))
    report(0).save(Path(r"set/a|b_$x$ <i> \input{c}"))
    elf("frontier", "set")
    assert "'=1+1" in [row["run"] for row in sheet()] and "| 1e3 " in Path("runs/comparison/comparison.md").read_text()
    assert "{[}1e3{]}" in Path("runs/comparison/comparison.tex").read_text()
    assert "a&#124;b&#95;&#36;x&#36; &#60;i&#62;" in Path("runs/comparison/comparison.md").read_text()
    assert (
        r"b\_\$x\$ \ensuremath{<}i\ensuremath{>} \textbackslash{}input\{c\}"
        in Path("runs/comparison/comparison.tex").read_text()
    )


def test_labels_do_not_overlap_and_every_curve_is_named():
    reports = [replace(report(0, 20 + i / 50, count=12), name=name) for i, name in enumerate(("_one", "two"))]
    figure = plots.draw(reports)["frontier"]
    figure.draw_without_rendering()
    boxes = [text.get_window_extent() for text in figure.axes[0].texts]
    assert len(boxes) > 8 and not any(one.overlaps(other) for one, other in combinations(boxes, 2))
    assert [text.get_text().strip() for text in figure.legends[0].get_texts()] == ["_one", "two"]


def test_another_systems_translations_are_scored_and_tested_against_a_runs(runs, no_pictures, capsys):
    rows = records(next(runs["pairs"].glob("samples/*/*=*.jsonl")))
    Path("perfect.jsonl").write_text("".join(json.dumps({"generated": row["reference"]}) + "\n" for row in rows))
    elf("frontier", runs["pairs"], "perfect.jsonl")
    assert (sheet()[-1]["run"], float(sheet()[-1]["chrf"])) == ("perfect", 100)
    last = capsys.readouterr().out.partition("Paired bootstrap")[2].splitlines()[3]
    assert [cell.strip() for cell in last.split("|")[1:4]] == ["perfect", "100.00 ± 0.00", "0.001"]
    Path("short.jsonl").write_text('{"generated": "a dog"}\n')
    assert "has 1 outputs" in refusal("frontier", runs["pairs"], "short.jsonl")
    assert "without a judge" in refusal("frontier", runs["pairs"], "--entropy", 3)
    assert "at least one run" in refusal("frontier", "perfect.jsonl")


def test_another_systems_text_is_judged_as_the_runs_was(runs, no_pictures):
    samples = find_runs([runs["text"]])[0].samples_file()
    elf("frontier", runs["text"], samples)
    *own, (gen_ppl, marks) = ((float(row["gen_ppl"]), row["marks"]) for row in sheet())
    assert (pytest.approx(gen_ppl), marks) in own


def test_tensorboard_opens_on_the_overview_and_has_the_runs_settings(runs):
    logged = events(runs["pairs"])
    first = sorted(logged.Tags()["images"] + logged.Tags()["scalars"])[:5]
    assert [tag[11:] for tag in first] == ["frontier", "samples", "training loss", "validation loss", "bleu"]
    assert logged.Scalars(first[2])[-1].value == logged.Scalars("train/loss")[-1].value
    assert b"family" in logged.PluginTagToContent("hparams")["_hparams_/session_start_info"]


@pytest.mark.parametrize(("folder", "name"), [("elf/seed-{}", "elf"), ("pd/seed-{}/steps-2", "pd/steps-2")])
def test_a_groups_name_holds_no_part_of_its_seeds(folder, name):
    group = [replace(report(seed), name=folder.format(seed)) for seed in (42, 43)]
    assert over_training_seeds(group)[0].name == name


def test_a_table_states_its_protocol_and_what_differs(no_pictures):
    for name, samples in ("one", 100), ("two", 1000):
        own = replace(report(0), protocol=replace(TEXT, samples=samples, data=name), real={"texts": 50})
        own.points[0].figures["mauve"] = 0.5
        own.save(Path(name))
    elf("frontier", "one", "two")
    table = Path("runs/comparison/comparison.md").read_text()
    parts = "100 or 1,000 samples", "against 50 real", "equal numbers", "different real texts", "copying"
    assert all(part in table for part in parts)


def test_runs_that_no_judge_ranks_compare_whatever_their_judges(no_pictures):
    for judge in "judge", None:
        point = Point({"steps": 8}, {"valid": 0.5} | ({"gen_ppl": 9, "entropy": 3} if judge else {}))
        replace(report(0), protocol=replace(TEXT, judge=judge, quality="valid"), points=[point]).save(Path(str(judge)))
    elf("frontier", "judge", "None")
    assert [row["valid"] for row in sheet()] == ["0.5", "0.5"] and "gen_ppl" not in sheet()[0]


def test_another_system_that_copies_its_training_text_is_marked(runs, no_pictures):
    texts = [" ".join(f"w{i}x{j}" for j in range(20)) for i in range(4)]
    Path("train.txt").write_text("\n".join(texts))
    Path("thief.jsonl").write_text("".join(json.dumps({"generated": text}) + "\n" for text in texts))
    elf("frontier", runs["text"], "thief.jsonl", "--train", "train.txt")
    assert float(sheet()[-1]["copied"]) == 1 and "copied" in sheet()[-1]["marks"]


def test_one_real_text_is_enough_to_score(capsys):
    Path("real.txt").write_text("The dog sleeps.\n")
    Path("outputs.txt").write_text("The cat sleeps.\nThe cat eats.\n")
    elf("score", "outputs.txt", "--real", "real.txt", "--judge", "null")
    figures = json.loads(capsys.readouterr().out)
    assert figures["self_bleu"] > 0 and "self_bleu" not in figures["real"]


def test_one_slow_seed_leaves_the_axis_of_seconds_logarithmic():
    figures = [{"gen_ppl": 20, "entropy": 3, "passes": n, "seconds_per_sample": n} for n in (1, 32)]
    points = [Point({"steps": own["passes"]}, own, {"seconds_per_sample": 50}) for own in figures]
    assert plots.draw([replace(report(0), points=points)])["seconds"].axes[0].get_xscale() == "log"


def test_runs_of_one_name_are_named_from_where_their_paths_part():
    for name in "elf", "ar":
        report(0).save(Path("far/away", name, "seed-0"))
    found = find_runs([Path("far/away/elf"), Path("far/away/ar").resolve()])
    assert [run.report.name for run in found] == ["elf/seed-0", "ar/seed-0"]
    Path("mine").symlink_to("far/away/ar/seed-0")
    assert find_runs([Path("mine")])[0].report.name == "mine"


def test_a_wide_table_goes_on_below_in_latex_and_keeps_every_cell_and_mark():
    cells = [f"{number}.25 to {number}.75" for number in range(10, 22)]
    blocks = Table(["Run", *"abcdefghijkl", ""], [["one", *cells, "collapsed"]]).latex().split(r"\midrule")[1:]
    rows = [" ".join(block.splitlines()[1].split()).removesuffix(r" \\").split(" & ") for block in blocks]
    assert rows == [[r"one$^\dagger$", *cells[start : start + 4]] for start in (0, 4, 8)]
    assert r"$^\dagger$ collapsed." in blocks[-1]


@pytest.mark.parametrize(("families", "colours"), [("ABCAB", [0, 1, 2, 0, 1]), ("AAA", [0, 1, 2])])
def test_a_colour_stands_for_a_family_and_every_curve_looks_different(families, colours):
    reports = [replace(report(0), name=str(i), family=family) for i, family in enumerate(families)]
    lines = [bars.lines[0] for bars in plots.draw(reports)["frontier"].axes[0].containers]
    drawn = [line.get_color() for line in lines]
    assert [drawn.index(colour) for colour in drawn] == colours
    assert len({(line.get_color(), line.get_linestyle()) for line in lines}) == len(families)


@pytest.mark.parametrize(("count", "name"), [(16, "a"), (4, "a long name " * 9)])
def test_the_legend_lies_within_the_figure_and_takes_no_room_from_the_plot(count, name):
    figure = plots.draw([replace(report(0), name=f"{name}{i}") for i in range(count)])["passes"]
    figure.draw_without_rendering()
    assert figure.bbox.count_contains(figure.legends[0].get_window_extent().corners()) == 4
    assert figure.axes[0].get_window_extent().height > 2.4 * figure.dpi


def test_families_stand_beside_each_other_with_their_costs_and_not_under_their_steps(no_pictures):
    for family, passes in ("ELF", 3), ("MDLM", 1):
        figures = {n: {"gen_ppl": 40 / n, "entropy": 3, "passes": passes * n, "seconds_per_sample": n} for n in (1, 2)}
        points = [Point({"steps": n}, own) for n, own in figures.items()]
        replace(report(0), family=family, points=points).save(Path(family))
    elf("frontier", "ELF", "MDLM")
    table = " ".join(Path("runs/comparison/comparison.md").read_text().split())
    assert "| ELF | steps=2 | 6 | 2 | 20.00 | 3.000 |" in table and "at steps" not in table


@pytest.mark.parametrize("ratio", [29, 290, 10**5])
def test_the_numbers_on_an_axis_of_seconds_stay_apart(ratio):
    figures = {n: {"gen_ppl": 20, "entropy": 3, "passes": n, "seconds_per_sample": n / 2000} for n in (1, ratio)}
    figure = plots.draw([replace(report(0), points=[Point({"steps": n}, own) for n, own in figures.items()])])[
        "seconds"
    ]
    figure.draw_without_rendering()
    boxes = [text.get_window_extent() for text in figure.axes[0].get_xticklabels()]
    shown = [box for box in boxes if figure.axes[0].bbox.containsx((box.x0 + box.x1) / 2)]
    assert len(shown) > 1 and not any(one.overlaps(other) for one, other in combinations(shown, 2))
