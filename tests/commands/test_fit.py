import json
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
import yaml

from elf_lightning import Pipeline, load_experiment
from elf_lightning.settings.mappings import leaves
from elf_lightning.training.average import WeightAverage
from tests.running import (
    NO_SAMPLES,
    assert_same_run,
    checkpoint,
    elf,
    events,
    finish,
    fit,
    records,
    refusal,
    report,
    start,
)


def test_a_run_leaves_its_config_checkpoint_samples_and_frontier(runs):
    run = runs["text"]
    assert all(
        (run / name).is_file() for name in ("config.yaml", "checkpoints/last.ckpt", "frontier.png", "frontier.csv")
    )
    assert [record["id"] for record in records(run / "samples/step-00000008/guidance=1.jsonl")] == [0, 1, 2]
    assert {"gen_ppl", "entropy"} <= report(run)["real"].keys()
    tags = events(run).Tags()
    speed = {f"speed/{name}" for name in ("positions_per_second", "mfu", "peak_memory_gb", "data_wait_seconds")}
    assert {"train/loss", "train/decode_loss", "validation/loss", "samples/gen_ppl", "samples/entropy"} | speed <= set(
        tags["scalars"]
    )
    assert (
        set(tags["images"]) == {"samples/frontier", "Overview/1 frontier", "Overview/2 samples"}
        and "samples/guidance=3/text_summary" in tags["tensors"]
    )
    assert [event.step for event in events(run).Scalars("train/loss")] == list(range(1, 9))
    assert not any("encoder" in name for name in checkpoint(run)["state_dict"])


def test_a_pair_run_logs_bleu_and_a_table(runs):
    logged = events(runs["pairs"])
    assert {"samples/bleu", "samples/rougeL"} <= set(logged.Tags()["scalars"])
    table = logged.Tensors("samples/guidance=1/text_summary")[0].tensor_proto.string_val[0]
    assert b"| Source | Output | Reference |" in b" ".join(table.split())


def test_a_runs_config_repeats_it(runs):
    assert_same_run(fit("again", "--config", runs["text"] / "config.yaml"), runs["text"])


def test_sampling_validation_and_testing_all_use_the_ema(jobs):
    run = fit(
        "run",
        *jobs["text"],
        "--ema.warmup",
        "false",
        "--ema.decay",
        0.9,
        "--model.optimizer.lr",
        0.05,
        "--trainer.max_steps",
        4,
    )
    texts = [record["generated"] for record in records(run / "samples/step-00000004/guidance=3.jsonl")]
    assert texts == Pipeline.from_pretrained(run, device="cpu")(num_samples=3)
    assert texts != Pipeline.from_pretrained(run, device="cpu", raw_weights=True)(num_samples=3)
    for command, split in ("validate", "validation"), ("test", "test"):
        elf(command, "--ckpt_path", run / "checkpoints/last.ckpt", "--trainer.accelerator", "cpu")
        folder = run / f"samples/{split}-step-00000004"
        assert texts == [
            record["generated"] for record in records(max(set(folder.glob("*.jsonl")) - {folder / "real.jsonl"}))
        ]
        assert json.loads((folder / "metrics.json").read_text())["loss"] == pytest.approx(
            events(run).Scalars("validation/loss")[0].value
        )


@pytest.mark.parametrize(("warmup", "kept"), [(False, 0.9999), (True, 2 / 11)])
def test_the_emas_first_step(warmup, kept):
    network, average = torch.nn.Linear(1, 1, bias=False), WeightAverage(0.9999, warmup)
    torch.nn.init.ones_(network.weight)
    average.start(network, {})
    torch.nn.init.zeros_(network.weight)
    average.update(network, step=1)
    assert average.tensors["weight"].item() == pytest.approx(kept)


def test_test_scores_every_row_once_and_never_sees_the_references(runs, files):
    rows = records(files / "validation.jsonl")
    Path("other.jsonl").write_text("".join(json.dumps(row | {"target": "something else"}) + "\n" for row in rows))
    for name, flags in ("own", []), ("other", ["--data.test", "other.jsonl"]):
        elf(
            "test", "--weights", runs["pairs"], "--trainer.default_root_dir", name, "--evaluation.batch_size", 3, *flags
        )
    own, other = (records(next(Path(name).glob("samples/*/*.jsonl"))) for name in ("own", "other"))
    assert [(r["source"], r["reference"]) for r in own] == [(row["source"], row["target"]) for row in rows]
    assert [r["generated"] for r in own] == [r["generated"] for r in other]
    metrics = json.loads(Path("own/metrics.json").read_text())
    assert {"bleu", "rouge1", "rouge2", "rougeL", "bleu_signature", "settings"} <= metrics.keys()
    assert metrics["protocol"]["samples"] == 7 and metrics["paper"] is None


def test_flags_beat_a_checkpoint_and_a_test_leaves_the_runs_files_alone(runs):
    run = shutil.copytree(runs["text"], Path("run"))
    before = [(run / name).read_bytes() for name in ("config.yaml", "frontier.json")]
    elf(
        "test",
        "--ckpt_path",
        run / "checkpoints/last.ckpt",
        "--sampler.steps",
        5,
        "--evaluation.num_samples",
        2,
        "--evaluation.seeds",
        "[1, 2]",
    )
    metrics = json.loads((run / "metrics.json").read_text())
    assert (metrics["passes"], metrics["protocol"]["samples"]) == (6, 2) and metrics["errors"]["gen_ppl"] > 0
    assert before == [(run / name).read_bytes() for name in ("config.yaml", "frontier.json")]


def test_fine_tuning_starts_afresh_from_the_ema_and_learns_new_words(runs):
    Path("new.txt").write_text("purple elephant dances\n" * 200)
    tuned = checkpoint(
        fit("tuned", "--weights", runs["text"], "--data.train", "new.txt", "--trainer.max_steps", 1, *NO_SAMPLES)
    )
    source = checkpoint(runs["text"])
    assert tuned["global_step"] == tuned["optimizer_states"][0]["param_groups"][0]["step"] == 1
    # The first step's rate is zero, so the weights are still those that it started from.
    assert all(torch.equal(tuned["ema"][name], t) for name, t in source["ema"].items() if "unembedding" not in name)
    old, new = (saved["state_dict"]["network.unembedding.token_ids"] for saved in (source, tuned))
    assert len(new) > len(old)
    assert torch.equal(tuned["ema"]["unembedding.weight"][torch.isin(new, old)], source["ema"]["unembedding.weight"])
    assert json.loads(tuned["elf"])["cost"]["earlier_tokens"] == json.loads(source["elf"])["cost"]["tokens"] > 0


def test_kept_embeddings_give_the_same_losses(jobs, runs):
    run = fit("run", *jobs["pairs"], "--model.embedding_cache_gb", 0.0006, *NO_SAMPLES)  # room for 18 of 22 rows
    kept, plain = (
        [event.value for event in events(folder).Scalars("train/loss")][:4] for folder in (run, runs["pairs"])
    )
    assert kept == pytest.approx(plain, rel=1e-3) and kept != plain


def test_the_bar_explains_the_slow_steps_that_embed_the_corpus(jobs, capsys):
    flags = ["--model.embedding_cache_gb", 1, "--data.batch_size", 1, "--trainer.max_steps", 1, *NO_SAMPLES]
    fit("run", *jobs["pairs"], *flags)
    assert "73% embedded, then faster" in capsys.readouterr().err  # one chunk of 16 of the 22 rows


def test_a_step_embeds_little_more_than_its_own_rows():
    settings = {"data.stories": 1000, "data.batch_size": 20, "model.embedding_cache_gb": 1, "trainer.max_steps": 2}
    experiment = load_experiment("quickstart", "smoke", settings=settings | {"evaluation.num_samples": 0})
    experiment.trainer().fit(experiment.model, experiment.data)
    cache = experiment.model.family.cache
    assert cache.filled * cache.capacity == pytest.approx(48)


def test_epochs_become_steps(jobs):
    run = fit("run", *jobs["pairs"], "--trainer.max_steps", -1, "--trainer.max_epochs", 2, *NO_SAMPLES)
    assert checkpoint(run)["global_step"] == 2 * (22 // 5)


def test_another_librarys_class_keeps_the_name_that_the_user_gave():
    stop = {"class_path": "EarlyStopping", "monitor": "validation/loss"}
    again = load_experiment("quickstart", settings={"trainer.callbacks": [stop]}).changed()
    assert again.settings["trainer"]["callbacks"] == [stop]


def test_the_papers_experiments_have_its_settings():
    for experiment, epochs, length, noise in (
        ("owt/elf_b", 5, 1024, 5),
        ("wmt14/elf_b", 100, 128, 1),
        ("xsum/elf_b", 100, 1088, 1),
    ):
        built = load_experiment(experiment)
        assert (
            built.trainer_options["max_epochs"],
            built.data.layout.length,
            built.model.family.objective.decode_noise_scale,
        ) == (
            epochs,
            length,
            noise,
        )
        assert (built.data.batch_size, built.ema.decay, built.ema.warmup) == (512, 0.9999, False)


def test_files_extend_and_interpolate_across_each_other():
    Path("base.yaml").write_text("extends: owt/elf_b\nmodel: {network: {depth: 5}}\n")
    Path("mine.yaml").write_bytes("\ufeffextends: base.yaml\r\nsampler: {steps: '${model.network.depth}'}\r\n".encode())
    assert load_experiment("mine.yaml").settings["sampler"]["steps"] == 5
    assert "adam_lr" not in load_experiment("ablations/adamw", "tiny").settings["model"]["optimizer"]


def test_help_explains_every_setting(capsys):
    with pytest.raises(SystemExit):
        elf("fit", "--help")
    text = capsys.readouterr().out
    for key, _ in leaves(load_experiment("pairs").settings):
        assert f"--{key.removesuffix('.class_path')}" in text or key.startswith("trainer."), key
    assert "Share of rows that train the denoise mode" in " ".join(text.split())
    assert "--model.objective.teacher" not in text and "--model.objective.own" not in text


BAD_FILES = {
    "typo.yaml": yaml.safe_dump({"model": {"network": {"widht": 3}}}).encode(),
    "broken.yaml": b"model:\n  a: [1\n",
    "loop.yaml": b"extends: loop.yaml",
    "empty.txt": b" \n",
    "latin.txt": "ok\nGrüße".encode("latin-1"),
    "other.jsonl": b'{"body": "a", "id": 1}',
    "short.txt": b"one line",
}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--config", "typo.yaml"], "no setting 'model.network.widht'"),
        (["--config", "broken.yaml"], "broken.yaml, line 3: not valid YAML"),
        (["--config", "loop.yaml"], "extends itself"),
        (["--model.network.wid", 64], "no setting 'model.network.wid'. Did you mean 'model.network.width'?"),
        (["--model", "null"], "--model must name a family"),
        (["--nonsense"], "Unknown flag --nonsense. The nearest is --"),
        (["--lr", 1], "Unknown flag --lr. The nearest is --model.optimizer.lr."),
        (["--data.trian"], "Unknown flag --data.trian. The nearest is --data.train."),
        (["--data.train"], "--data.train needs a value"),
        (["--data.trian", "a"], "no setting 'data.trian'"),
        (["--data.length", "long"], "data.length must be a whole number, not 'long'"),
        (["--model.embedder", "Nope"], "no class 'Nope'"),
        (["--config", "owt/elf_x"], "Known: ablations/"),
        (["--model.objective.denoise_share", 1.5], "denoise_share must be between 0 and 1, not 1.5"),
        (["--model.optimizer.lr", -1], "lr must be above 0"),
        (["--model.network.heads", 5], "multiple of twice the heads"),
        (["--model.network.depth", "deep"], "model.network.depth"),
        (["--data.batch_size", 0], "batch_size must be at least 1"),
        (["--sampler.steps", 0], "steps must be at least 1"),
        (["--trainer.max_steps", 0], "max_steps must be at least 1"),
        (["--trainer.accumulate_grad_batches", 2], "micro_batch_size"),
        (["--trainer.precision", "64-true"], "32-true or bf16-mixed"),
        (["--evaluation.sweep", "{guidence: [1]}"], "cannot vary 'guidence'"),
        (["--data.train", "missing.txt"], "missing.txt does not exist"),
        (["--data.train", "null"], "--data.train"),
        (["--data.train", "empty.txt"], "empty.txt is empty"),
        (["--data.train", "latin.txt"], "latin.txt, line 2: this is not UTF-8"),
        (["--data.train", "other.jsonl"], "no column 'text'. The columns are: 'body', 'id'"),
        (["--data.train", "short.txt"], "less than one batch of 5"),
        (["--data.validation", "missing.txt"], "missing.txt does not exist"),
        (["--data.tokenizer", "openai-community/gpt2"], "does not fit the encoder"),
        (["--evaluation.judge", "/no/such/judge"], "Cannot load the judge"),
    ],
)
def test_bad_input_stops_before_training(jobs, flags, message):
    for name, content in BAD_FILES.items():
        Path(name).write_bytes(content)
    assert message in refusal("fit", *jobs["text"], *flags)
    assert not Path("runs").exists()


def test_a_t5_tokenizer_with_other_pieces_does_not_fit_the_encoder(jobs, runs):
    Path("mine").mkdir()
    Path("mine/tokenizer.json").write_text(
        Pipeline.from_pretrained(runs["text"]).tokenizer.definition.replace('" dog"', '" dgo"')
    )
    assert "does not fit the encoder 'google-t5/t5-small'" in refusal("fit", *jobs["text"], "--data.tokenizer", "mine")


def test_an_error_is_one_line_and_a_failing_status():
    output = finish(start("generate", "--weights", "missing.ckpt"), succeeds=False)
    assert output == "error: missing.ckpt does not exist.\n"


def test_the_shell_completes_commands_options_and_settings(capsys):
    elf("--print_completion", "bash")
    Path("elf.bash").write_text(capsys.readouterr().out)

    def completed(*words):
        call = '$(complete -p elf | sed "s/.*-F //; s/ .*//")'
        script = f'. elf.bash; COMP_WORDS=(elf "$@"); COMP_CWORD=$#; {call}; echo "${{COMPREPLY[@]}}"'
        return subprocess.check_output(["bash", "-c", script, "-", *words], text=True).split()

    assert completed("gen") == ["generate"] and completed("fit", "--model.network.dep") == ["--model.network.depth"]
    assert completed("generate", "--sampler.bea") == ["--sampler.beams"] and completed("score", "--jud") == ["--judge"]
