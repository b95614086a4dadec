import json
import os
import shlex
import shutil
import signal
from pathlib import Path

import pytest

from elf_lightning import Pipeline
from elf_lightning.commands import arguments, compare
from elf_lightning.commands.sets import known_sets, read_set
from elf_lightning.settings.mappings import merge, nest
from tests.running import checkpoint, elf, refusal, report, start

pytestmark = pytest.mark.usefixtures("no_pictures")
BASE, STUDENT = Path("runs/mine/base/seed-0"), Path("runs/mine/student/seed-0")
FIT = "fit --config run.yaml"
DISTILL = "distill --weights @base --distill.rounds [1]"
TEACHER = {"extends": ["pairs", "smoke"], "model.embedder": "GaussianTable", "distill.max_steps": 1}


def write_set(runs):
    Path("mine.yaml").write_text(json.dumps({"runs": runs}))


def write_run(changes=()):
    """The experiment that FIT reads. A change to None removes its line."""
    usual = {"extends": ["pairs", "baselines/ar", "smoke"], "trainer.max_steps": 2, "evaluation.sweep": {}}
    usual |= {"data.train": "train.jsonl", "data.validation": "validation.jsonl", "evaluation.num_samples": 1}
    lines = (nest(key, value) for key, value in (usual | dict(changes)).items() if value is not None)
    Path("run.yaml").write_text(json.dumps(merge({}, *lines)))


def drop_a_row(name):
    Path(name).write_text(Path(name).read_text().partition("\n")[2])


@pytest.fixture(autouse=True)
def inputs(files, in_an_empty_folder):
    shutil.copy(files / "train.jsonl", "."), shutil.copy(files / "validation.jsonl", ".")
    write_run(), write_set({"base": FIT})


@pytest.fixture
def left(capsys):
    """The first word of each line of a dry run, and what it says of stale runs."""

    def dry_run(*flags):
        capsys.readouterr()
        elf("compare", "mine.yaml", "--dry_run", *flags)
        out, err = capsys.readouterr()
        return [line.removeprefix("elf ").split()[0] for line in out.splitlines()], err

    return dry_run


@pytest.fixture
def commands(monkeypatch):
    """The commands that `elf compare` runs, which here share this process."""
    ran = []

    def run(words):
        ran.append(words[0])
        if "--fails" not in words:
            elf(*words)
        return "--fails" not in words

    monkeypatch.setattr(compare, "_run", run)
    return ran


def test_a_set_trains_over_seeds_repeats_nothing_and_a_student_goes_with_its_teacher(commands, left):
    write_run(TEACHER), write_set({"base": FIT, "student": DISTILL})
    elf("compare", "mine.yaml")
    elf("compare", "mine.yaml", "--seeds", 0, 1)
    assert commands == ["fit", "distill"] * 2
    table = Path("runs/mine/comparison.md").read_text()
    assert all(part in table for part in ("base (2 seeds)", "student (2 seeds)", "Paired bootstrap"))
    write_set({"base": [FIT, "validate"], "student": [DISTILL, "validate"]})
    assert left()[0] == ["validate"] * 2 and Pipeline.from_pretrained(STUDENT).sampler.steps == 1
    write_set({"base": FIT, "student": DISTILL})
    shutil.rmtree(BASE)
    assert left()[0] == ["fit", "mv", "distill"]
    shutil.copytree(BASE.with_name("seed-1"), BASE)  # other weights in the teacher's place
    write_set({"student": DISTILL.replace("@base", str(BASE))})
    assert "student is stale: weights changed" in left()[1]
    (STUDENT / "progress.json").unlink()
    assert "student is stale: weights changed" in left()[1]
    shutil.copytree("runs/mine/student/seed-1", "runs/mine/copied/seed-1", ignore=lambda *_: ["progress.json"])
    write_set({"base": FIT, "copied": DISTILL})
    assert left("--seeds", 1) == (["distill"], "")


def test_an_edited_run_is_named_set_aside_and_trained_anew(commands, capsys):
    elf("compare", "mine.yaml")
    before = {path.relative_to(BASE): path.read_bytes() for path in BASE.rglob("*") if path.is_file()}
    write_run({"model.network.depth": 2, "trainer.max_steps": 1})
    elf("compare", "mine.yaml")
    assert report(BASE)["step"] == 1
    assert "base is stale: model.network.depth, trainer.max_steps changed" in capsys.readouterr().err
    assert {name: (BASE.with_name("seed-0.stale-1") / name).read_bytes() for name in before} == before
    elf("frontier", "runs/mine")
    assert "stale" not in capsys.readouterr().out
    write_run({"model.network.depth": 2, "trainer.max_steps": 1, "evaluation.num_samples": 2})
    weights = (BASE / "checkpoints/last.ckpt").read_bytes()
    elf("compare", "mine.yaml")
    assert "2 samples a point" in capsys.readouterr().out and (BASE / "checkpoints/last.ckpt").read_bytes() == weights


def test_what_makes_a_run_stale_and_what_does_not(commands, left, monkeypatch):
    code = "import torch\nRATE = 0.1\nclass Mine(torch.optim.SGD):\n    def rate(self): return RATE\n"
    Path("my_optimizer.py").write_text(code), monkeypatch.syspath_prepend(Path.cwd())
    usual = {"model.optimizer.class_path": "my_optimizer.Mine", "model.network.depth": 2}
    write_run(usual), elf("compare", "mine.yaml")
    shutil.copy("train.jsonl", "kept.jsonl")
    for changes, commands_left in [
        ({"trainer.log_every_n_steps": 2, "ema.warmup": True}, []),
        ({"model.network.depth": None}, ["mv", "fit"]),
        ({"evaluation.seeds": [3]}, ["fit"]),
        ({"data.train": "kept.jsonl"}, ["fit"]),
        ({"data.train": "misspelt.jsonl"}, ["fit"]),
        ({"data.validation": None}, ["mv", "fit"]),
        ({"nonsense": 1}, ["fit"]),
    ]:
        write_run(usual | changes)
        assert left()[0] == commands_left, changes
    write_run(usual)
    Path("my_optimizer.py").write_text(code + "# A remark.\nclass Other: pass\n")
    assert left()[0] == []
    Path("my_optimizer.py").write_text(code.replace("0.1", "0.2"))
    assert "model.optimizer.code changed" in left()[1]
    Path("my_optimizer.py").write_text(code), drop_a_row("validation.jsonl")
    assert left() == (["fit"], "base has stale scores: data.validation changed. It keeps its weights.\n")
    drop_a_row("train.jsonl")
    assert "base is stale: data.train changed" in left()[1]


def test_a_run_of_an_earlier_release_is_stale_only_for_what_the_user_changed(commands, left):
    elf("compare", "mine.yaml")
    progress = json.loads((BASE / "progress.json").read_text())
    released = {"commands": progress["commands"], "needs": [], "report": progress["report"]}
    with_other_defaults = progress["requests"][0] | {"release": "0.0.1"}
    with_other_defaults["training"]["model.optimizer.lr"] = 123
    for stored in progress | {"requests": [with_other_defaults]}, released:
        (BASE / "progress.json").write_text(json.dumps(stored))
        write_run()
        assert left() == ([], "")
        write_run({"model.network.depth": 2})
        assert left()[0] == ["mv", "fit"]
    write_run(), drop_a_row("train.jsonl")
    assert "data.train changed" in left()[1]


def test_runs_that_were_trained_elsewhere_show_their_last_evaluation_whatever_their_file_times(commands, capsys):
    write_run({"evaluation.every_n_steps": 1})
    elf("compare", "mine.yaml", "--dry_run", "--output", "cluster")
    elf(*shlex.split(capsys.readouterr().out)[1:])
    shutil.copytree("cluster", "runs/mine")
    os.utime(BASE / "samples/step-00000002/frontier.json", (0, 0))
    elf("compare", "mine.yaml")
    assert json.loads((BASE / "progress.json").read_text())["report"] == "samples/step-00000002/frontier.json"
    assert len(list(BASE.glob("samples/*"))) == 2


def test_a_failed_run_costs_only_itself_and_its_students(commands):
    runs = {"bad": "fit --fails", "student": "distill --weights @bad", "base": FIT}
    write_set(runs)
    assert "not compared: bad, student." in refusal("compare", "mine.yaml", "--trainer.max_steps", 1)
    assert commands == ["fit", "fit"] and checkpoint(BASE)["global_step"] == 1
    assert "| base " in Path("runs/mine/comparison.md").read_text()
    write_set(runs | {"other": "validate --weights @base --raw_weights --evaluation.quality chrf"})
    message = refusal("compare", "mine.yaml", "--trainer.max_steps", 1)
    assert "not compared: bad, student." in message and "their quality differs" in message


def test_a_signal_saves_the_run_and_stops_the_set():
    write_set({"one": f"{FIT} --trainer.max_steps 100000", "two": FIT})
    process = start("compare", "mine.yaml")
    try:
        assert any("Training:" in line for line in process.stdout)
        process.send_signal(signal.SIGTERM)
        process.communicate(timeout=200)
    finally:
        if process.poll() is None:
            os.killpg(process.pid, 9)
    assert process.returncode == 143 and checkpoint("runs/mine/one/seed-0")["global_step"] > 0
    assert not Path("runs/mine/two").exists()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "needs `runs`"),
        ("runs: {../up: fit}", "a name may hold only"),
        ("runs: {a: generate}", "begin with fit"),
        ("runs: {a: distill --weights @b, b: fit}", "@b is no earlier run"),
        ("runs: {a: fit --seed 3}", "sets --seed itself"),
        ("runs: {a: fit --seed_everything=3}", "sets --seed_everything=3 itself"),
        ("runs: {a: fit 'open}", "No closing quotation"),
        ("runs: {a: fit}\nseeds: [1, 1]", "different whole numbers"),
        ("runs: {a: fit}\nseed: 1", "has 'seed'"),
    ],
)
def test_a_bad_set_is_refused_before_anything_runs(text, cause):
    Path("bad.yaml").write_text(text)
    assert cause in refusal("compare", "bad.yaml") and not Path("runs").exists()


def test_weights_may_follow_an_equals_sign_and_no_flag_gives_all_runs_one_seed(capsys):
    write_set({"base": FIT, "other": [FIT, "validate --weights=elsewhere", "test --weights=@base"]})
    elf("compare", "mine.yaml", "--dry_run")
    scoring = [shlex.split(line)[2:-2] for line in capsys.readouterr().out.splitlines()[2:]]
    assert scoring == [["--weights", "elsewhere"], ["--weights", str(BASE)]]
    assert "Use --seeds" in refusal("compare", "mine.yaml", "--dry_run", "--seed_everything", 3)


@pytest.mark.parametrize("name", known_sets())
def test_the_shipped_sets_hold_valid_experiments(name):
    for command, *words in (lines[0] for lines in read_set(name).runs.values()):
        if command == "fit" and "--weights" not in words:
            assert arguments.read(command, words).experiment().evaluation.counts["validation"]
