"""However a job ends or is started again, no work is lost and no figure stands for other data than its own."""

import json
import shutil
import sys
from pathlib import Path

import pytest
import torch
import yaml

from elf_lightning import Pipeline, Sampler, load_experiment
from elf_lightning.callbacks.checkpoints import keep_if_best
from elf_lightning.data.preparing.cache import CacheEntry
from elf_lightning.evaluation.reports.report import Point, Protocol, Report
from elf_lightning.inference.requests import RequestRows
from elf_lightning.settings.mappings import differences
from elf_lightning.stages import trainers
from elf_lightning.weights.description import Description
from tests.running import NO_SAMPLES, assert_same_run, checkpoint, elf, fault, fit, records, refusal, report
from tests.training.small import TABLE

pytestmark = pytest.mark.usefixtures("no_pictures")


def write_pairs(name, rows):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return name


@pytest.mark.parametrize(("interval", "step"), [("step", 1), ("epoch", 4)])
def test_a_callback_that_stops_training_leaves_the_last_step_saved_and_evaluated(jobs, interval, step):
    timer = {"class_path": "lightning.pytorch.callbacks.Timer", "init_args": {"interval": interval}}
    timer["init_args"]["duration"] = {"seconds": 100}
    flags = [f"--trainer.callbacks+={json.dumps(timer)}", *fault("TimeIsUp"), "--trainer.max_steps", 99, *TABLE]
    run = fit("run", *jobs["pairs"], *flags)
    assert checkpoint(run)["global_step"] == report(run)["step"] == step


def test_an_error_in_a_step_keeps_the_steps_before_it(jobs, runs):
    job = [*jobs["pairs"], "--trainer.max_steps", 8, *NO_SAMPLES]
    with pytest.raises(MemoryError):
        fit("run", *job, *fault("OutOfMemory", step=6))
    assert checkpoint("run")["global_step"] == 5
    assert_same_run(fit("run", *job), runs["pairs"])


def test_a_job_owns_its_folder_before_it_tokenises(jobs, monkeypatch):
    prepare, refusals = CacheEntry.prepare, []

    def meanwhile(*arguments):
        if not refusals:
            refusals.append("")
            refusals.append(refusal("fit", *jobs["pairs"], "--trainer.default_root_dir", "run"))
        return prepare(*arguments)

    monkeypatch.setattr(CacheEntry, "prepare", meanwhile)
    fit("run", *jobs["text"], *NO_SAMPLES, *TABLE)
    assert "Another job is training in run" in refusals[1]


def test_a_round_is_not_trained_on_once_the_next_has_begun(jobs, runs):
    job = ["distill", *jobs["pairs"], "--weights", runs["pairs"], "--distill.rounds", "[4,2]", *NO_SAMPLES]
    job += ["--trainer.default_root_dir", "run"]
    elf(*job)
    before = {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()}
    assert "the next round has begun" in refusal(*job, "--trainer.max_steps", 4)
    assert {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()} == before
    elf(*job)


def test_a_moved_runs_config_continues_it_where_it_is(jobs):
    fit("old", *jobs["pairs"], *NO_SAMPLES, *TABLE).rename("moved")
    elf("fit", "--config", "moved/config.yaml", "--trainer.max_steps", 6)
    assert checkpoint("moved")["global_step"] == 6 and not Path("old").exists()


@pytest.mark.parametrize("no_pictures", [False])
def test_results_on_other_data_replace_none_of_the_runs(runs, files):
    run, other = shutil.copytree(runs["pairs"], Path("run")), write_pairs("other.jsonl", records(files / "train.jsonl"))
    elf("test", "--weights", run)
    before = {name: (run / name).read_bytes() for name in ("frontier.json", "frontier.png", "metrics.json")}
    elf("validate", "--weights", run, "--data.validation", other)
    elf("test", "--weights", run, "--data.test", other, "--evaluation.sweep", "{steps: [1]}")
    assert {name: (run / name).read_bytes() for name in before} == before
    (validated,), (tested,) = (list(run.glob(f"evaluations/{split}-other-*")) for split in ("validation", "test"))
    assert report(validated)["trained_share"] == json.loads((tested / "metrics.json").read_text())["trained_share"] == 1


def test_rows_that_were_trained_on_are_not_scored_as_held_out(files):
    rows = records(files / "train.jsonl")
    run = fit(
        "run",
        "--config",
        "pairs",
        "--config",
        "smoke",
        "--data.train",
        write_pairs("own.jsonl", rows),
        *NO_SAMPLES,
        *TABLE,
    )
    write_pairs("own.jsonl", rows[::-1])
    assert "training data has changed" in refusal("test", "--weights", run)
    elf("test", "--weights", run, "--data.test", files / "validation.jsonl")


def test_new_sources_are_not_scored_against_the_old_targets(files):
    rows = records(files / "train.jsonl")
    for name, side in ("a.de", "source"), ("a.en", "target"), ("new.de", "source"):
        Path(name).write_text("".join(row[side] + "\n" for row in (rows[::-1] if name == "new.de" else rows)))
    splits = [
        word for split in ("train", "test") for word in (f"--data.{split}", "a.de", f"--data.{split}_targets", "a.en")
    ]
    run = fit("run", "--config", "pairs", "--config", "smoke", *splits, *NO_SAMPLES, *TABLE)
    assert "--data.test_targets" in refusal("test", "--weights", run, "--data.test", "new.de")


def test_an_export_holds_no_path_of_its_maker(files, monkeypatch):
    monkeypatch.setenv("HOME", str(Path("home").absolute()))
    Path("secret").mkdir(), shutil.copy(files / "train.jsonl", "secret")
    Path("mine.yaml").write_text("extends: [pairs, smoke]\ndata: {train: secret/*.jsonl, cache_dir: ~/secret}")
    elf(
        "export",
        "--weights",
        fit("run", "--config", "mine.yaml", *NO_SAMPLES, *TABLE),
        "--config",
        "mine.yaml",
        "--output",
        "e",
    )
    assert "secret" not in Path("e/config.json").read_text() + Path("e/README.md").read_text()


def test_a_sampler_changes_only_what_it_states(runs):
    pipeline = Pipeline.from_pretrained(runs["pairs"])
    for asked in Sampler(steps=8), {"steps": 8}:
        assert pipeline.sampler_for(asked, True) == Sampler(steps=8, gamma=0, guidance=1, source_guidance=2)
    with pytest.warns(UserWarning, match="1 of 2 sources were cut"):
        pipeline(["Hund " * 40, "Hund"])


def test_best_is_the_best_step_that_has_not_collapsed():
    protocol = Protocol("text", 8, 0, "judge", "gen_ppl", 4)
    for step, (figure, best) in enumerate([(9, None), (50, 2), (40, 3), (45, 3), (2, 3)], 1):
        collapsed = figure < 10
        Path(f"step-{step:08d}.ckpt").write_text(str(step))
        keep_if_best(Path(), Report("run", step, protocol, [Point({}, {"gen_ppl": figure}, {}, collapsed)], {}, [0]))
        assert Path("best.ckpt").read_text() == str(best) if best else not Path("best.ckpt").exists()


def test_a_log_has_each_validation_and_evaluation_and_advice_on_empty_samples(jobs, capsys, monkeypatch):
    monkeypatch.setattr(RequestRows, "texts", lambda _, tokens: [""] * len(tokens))
    run = fit("run", *jobs["pairs"], "--trainer.val_check_interval", 2, "--evaluation.every_n_steps", 2, *TABLE)
    out = capsys.readouterr().out
    assert all(f"Step {step}: {what}" in out for step in (2, 4) for what in ("validation loss", "BLEU"))
    assert "Every sample is empty" in out and not (run / "checkpoints/best.ckpt").exists()


def test_text_without_a_judge_and_without_the_resource_module(jobs, monkeypatch):
    monkeypatch.setitem(sys.modules, "resource", None)
    figures = report(fit("run", *jobs["text"], "--evaluation.judge", "null", *TABLE))["points"][0]["figures"]
    assert "word_entropy" in figures and "gen_ppl" not in figures


@pytest.mark.parametrize(("capability", "precision"), [(7, "32-true"), (8, "bf16-mixed")])
def test_the_precision_follows_the_gpu(monkeypatch, capability, precision):
    experiment = load_experiment("quickstart")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(
        torch.cuda, "is_bf16_supported", lambda including_emulation: capability >= 8 or including_emulation
    )
    monkeypatch.setattr(trainers, "Trainer", _report_options)
    with pytest.raises(LookupError) as asked:
        experiment.trainer()
    assert (asked.value.args[0]["precision"] or "32-true") == precision


def _report_options(**options):
    raise LookupError(options)


def test_a_slurm_job_of_one_task_starts_its_own_processes(monkeypatch):
    for name, value in {"NTASKS": 1, "PROCID": 0, "LOCALID": 0, "NODEID": 0, "JOB_NAME": "wrap"}.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    trainer = load_experiment("quickstart", "hardware/ddp").trainer(devices=2, accelerator="cpu")
    assert not trainer.strategy.cluster_environment.creates_processes_externally


def test_an_empty_section_changes_nothing():
    Path("mine.yaml").write_text(
        "extends: [pairs, smoke]\nmodel:\n#  compile: false\nsampler:\ntrainer: {max_steps: 4}"
    )
    Path("inner.yaml").write_text("extends: [pairs, smoke]\nmodel:\n  optimizer:\n  network:\n")
    assert all(
        load_experiment(n).settings == load_experiment("pairs", "smoke").settings for n in ("mine.yaml", "inner.yaml")
    )


HUGE = {
    "deep.yaml": "data: " + "{a: " * 5000 + "1" + "}" * 5000,
    "when.yaml": "when: {Muon: 3}",
    "references.yaml": yaml.safe_dump({"a0": "x" * 9} | {f"a{i + 1}": f"${{a{i}}}" * 9 for i in range(9)}),
    "aliases.yaml": "a0: &a0 [x]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i},' * 9}]\n" for i in range(10)),
    "d0.yaml": "seed: 1",
    **{f"d{i + 1}.yaml": f"extends: [d{i}.yaml, d{i}.yaml]" for i in range(24)},
}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--config", "deep.yaml"], "nests more than 32 levels"),
        (["--config", "when.yaml"], "`when` must map class names to settings"),
        (["--config", "references.yaml"], "over 1,000,000 characters"),
        (["--config", "aliases.yaml"], "not valid YAML"),
        (["--config", "d24.yaml"], "more than 500 files"),
        (["--evaluation.num_samples", 10**10], "the limit is 10,000,000"),
        (["--sampler.steps", 10**10], "the limit is 100,000"),
        (
            [
                "--evaluation.sweep",
                str({name: list(range(1, 101)) for name in ("steps", "gamma", "guidance", "noise_scale")}),
            ],
            "the limit is 100,000",
        ),
        (["--data.length", 10**9], "the limit is 65,536"),
        (["--model.network.width", 10**6], "the limit is 32,768"),
        (["--model.network.width", 32768, "--model.network.depth", 9], "parameters is"),
    ],
)
def test_oversized_input_is_refused_with_the_limit(jobs, flags, message):
    for name, text in HUGE.items():
        Path(name).write_text(text)
    assert message in refusal("fit", *jobs["pairs"], *flags)


def test_a_run_of_format_1_continues_by_its_same_command():
    Path("run/checkpoints").mkdir(parents=True)
    stored = Path(__file__).parents[1] / "weights/stored/format-1/checkpoint.ckpt"
    settings = json.loads(torch.load(stored)["elf"])["settings"]
    shutil.copy(stored, "run/checkpoints/last.ckpt"), Path("same.yaml").write_text(yaml.safe_dump(settings))
    for steps in 41, 42:  # the second time from a checkpoint of today's format
        fit("run", "--config", "quickstart", "--config", "same.yaml", "--trainer.max_steps", steps)
        assert checkpoint("run")["global_step"] == steps
    assert json.loads(checkpoint("run")["elf"])["data_digest"] == json.loads(torch.load(stored)["elf"])["data_digest"]


def test_a_decoders_stage_of_format_1_keeps_the_default_mask_token():
    stored = json.loads(torch.load(Path(__file__).parents[1] / "weights/stored/format-1/checkpoint.ckpt")["elf"])
    stored["settings"]["model"]["objective"] = {"class_path": "DecoderObjective", "mask_token": 32099}
    then = Description.from_json(json.dumps(stored), "first_stage").settings["model"]["objective"]
    now = load_experiment("text", settings={"model.objective": "DecoderObjective"}).settings["model"]["objective"]
    assert differences(then, now) == {}


def test_a_projects_config_beside_a_checkpoints_folder_is_no_runs(jobs):
    Path("checkpoints").mkdir()
    Path("config.yaml").write_text(own := "trainer: {default_root_dir: run, max_steps: 1}  # mine\n")
    elf("fit", *jobs["pairs"], "--config", "config.yaml", *NO_SAMPLES, *TABLE)
    assert Path("config.yaml").read_text() == own and checkpoint("run")["global_step"] == 1


@pytest.fixture
def own_run(files):
    """A run whose validation rows are held out of its training file."""
    job = ["--config", "pairs", "--config", "smoke", "--trainer.max_steps", 1, *NO_SAMPLES, *TABLE]
    return fit("own", *job, "--data.train", write_pairs("own.jsonl", records(files / "train.jsonl")))


def test_unchanged_held_out_rows_are_scored_at_another_length(files):
    job = ["--config", "text", "--config", "smoke", "--data.train", files / "text.txt", "--evaluation.judge", "null"]
    run = fit("run", *job, "--trainer.max_steps", 1, *NO_SAMPLES, *TABLE)
    elf("validate", "--weights", run, "--data.length", 48, "--evaluation.num_samples", 1, "--evaluation.sweep", "{}")
    assert report(run)["protocol"]["length"] == 48


def test_a_teachers_changed_data_is_refused_before_the_first_round(own_run):
    write_pairs("own.jsonl", records("own.jsonl")[::-1])
    job = ["distill", "--weights", own_run, "--evaluation.num_samples", 1, "--trainer.default_root_dir", "run"]
    assert "training data has changed" in refusal(*job) and not Path("run").exists()


def test_a_distillation_continues_past_a_round_that_was_stopped_early(own_run):
    job = ["distill", "--weights", own_run, "--distill.rounds", "[4,2]", "--trainer.default_root_dir", "run"]
    elf(*job, "--trainer.max_time", "00:00:01:00", *fault("TimeIsUp"))
    elf(*job)
    assert [checkpoint(f"run/steps-{steps}")["global_step"] for steps in (4, 2)] == [1, 2]


def test_a_run_whose_time_is_up_says_how_to_go_on(own_run, monkeypatch):
    job = ["--weights", own_run, "--trainer.max_steps", 9, "--trainer.max_time", "00:00:01:00"]
    fit("run", *job, *fault("TimeIsUp"))
    monkeypatch.setattr("elf_lightning.stages.stage.rank_zero_info", (said := []).append)
    elf("fit", *job, "--evaluation.num_samples", 1, "--evaluation.sweep", "{}", "--trainer.default_root_dir", "run")
    assert "Raise --trainer.max_time" in said[-1] and report("run")["step"] == 1


def test_a_signal_in_a_rounds_last_validation_stops_the_job(own_run):
    job = ["distill", "--weights", own_run, "--trainer.val_check_interval", 2, "--trainer.default_root_dir", "run"]
    with pytest.raises(SystemExit, match="143"):
        elf(*job, "--distill.rounds", "[4,2]", *fault("SignalInValidation"))
    assert checkpoint("run/steps-4")["global_step"] == 2 and not Path("run/steps-2").exists()
