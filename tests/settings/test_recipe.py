"""A file means what it says wherever it lies, flags are the last layer, and a run keeps its own settings."""

import json
import shutil
import sys
from pathlib import Path
from types import ModuleType

import pytest
import torch
import yaml

from elf_lightning import ElfError, Sampler, load_experiment
from elf_lightning.settings import files as settings_files
from elf_lightning.settings.command import Command
from elf_lightning.settings.files import PRESETS, known_experiments
from elf_lightning.settings.mappings import without
from elf_lightning.settings.migrations import migrated
from elf_lightning.settings.parser import Parser
from elf_lightning.settings.recipe import Recipe
from elf_lightning.stages.experiment import Experiment
from elf_lightning.stages.job import Job
from tests.running import NO_SAMPLES, ROOT, assert_same_run, checkpoint, elf, fit, refusal

AR = ["--config", "quickstart", "--config", "baselines/ar", "--config", "smoke", *NO_SAMPLES]


def printed(capsys, *words):
    capsys.readouterr()
    with pytest.raises(SystemExit) as stop:
        elf(*words, "--print_config")
    assert stop.value.code == 0
    return capsys.readouterr().out


def stored(run):
    return json.loads(checkpoint(run)["elf"])["settings"]


@pytest.mark.parametrize("name", known_experiments())
def test_a_copy_of_a_shipped_file_means_the_same_and_so_do_its_complete_settings(name):
    shutil.copy(PRESETS / "experiments" / f"{name}.yaml", "copy.yaml")
    built = load_experiment(name)
    assert load_experiment("copy.yaml").settings == built.settings
    Path("complete.yaml").write_text(settings_files.to_yaml(built.settings))
    assert built.settings == load_experiment("complete.yaml").settings


def test_conditions_see_the_flags_as_if_a_file_had_said_it():
    Path("adam.yaml").write_text("model: {optimizer: AdamW}")
    flagged = load_experiment("tiny", settings={"model.optimizer": "AdamW"}).settings
    assert flagged == load_experiment("adam.yaml", "tiny").settings and flagged["model"]["optimizer"]["lr"] == 0.003
    both = {"model.optimizer": "AdamW", "model.optimizer.lr": 0.5}
    assert load_experiment("tiny", settings=both).settings["model"]["optimizer"]["lr"] == 0.5
    data = load_experiment("tiny", settings={"data.class_path": "PairDataModule"}).settings["data"]
    assert (data["batch_size"], data["length"]) == (60, 56)


def test_references_see_the_flags_and_a_flag_stays_as_it_was_typed():
    Path("mine.yaml").write_text("sampler: {steps: '${model.network.depth}'}\nmodel: {network: {depth: '???'}}")
    flags = {"model.network.depth": "7", "evaluation.prompts": ["costs ${price"]}
    settings = load_experiment("text", "mine.yaml", settings=flags).settings
    assert (settings["sampler"]["steps"], settings["evaluation"]["prompts"]) == (7, ["costs ${price"])


def test_the_printed_config_repeats_the_run_and_nothing_runs(capsys):
    job = [*AR, "--seed", 3, "--model.optimizer.lr", "1e-2", "--evaluation.prompts", '["1e3", "no"]']
    Path("all.yaml").write_text(printed(capsys, "fit", *job))
    assert not Path("runs").exists()
    assert_same_run(fit("again", "--config", "all.yaml"), fit("run", *job))
    assert stored("again")["evaluation"]["prompts"] == ["1e3", "no"] and stored("again")["seed"] == 3


def test_lightnings_long_form_is_the_short_one(capsys):
    long = {"class_path": "elf_lightning.training.optimizers.AdamW", "init_args": {"lr": 0.5}}
    Path("long.yaml").write_text(yaml.safe_dump({"model": {"optimizer": long}}))
    expected = printed(capsys, "fit", "-c", "text", "--model.optimizer", "AdamW", "--model.optimizer.lr", 0.5)
    assert printed(capsys, "fit", "-c", "text", "-c", "long.yaml") == expected
    flags = [f"--model.optimizer.class_path={long['class_path']}", "--model.optimizer.init_args.lr=0.5"]
    assert printed(capsys, "fit", "-c", "text", *flags) == expected
    short, long = (load_experiment("tiny", settings={"model.optimizer": f"{m}AdamW"}) for m in ("", "elf_lightning."))
    assert short.settings == long.settings


@pytest.fixture
def ships_otherwise(monkeypatch):
    """Changes a copy of the shipped files, as a later release might."""

    def change():
        for folder in "experiments", "callbacks":
            shutil.copytree(PRESETS / folder, Path("later", folder))
        smoke = Path("later/experiments/smoke.yaml")
        settings = yaml.safe_load(smoke.read_text())
        settings["data"]["batch_size"], settings["model"]["max_gradient_norm"] = 7, 0.1
        settings["when"]["Muon"]["model"]["optimizer"]["lr"] = 0.5
        settings["first_stage"] = {"trainer": {"max_steps": 1}}
        smoke.write_text(yaml.safe_dump(settings))
        monkeypatch.setattr(settings_files, "PRESETS", Path("later").absolute())

    return change


def test_a_shipped_default_may_change_without_touching_a_run(ships_otherwise):
    whole = fit("whole", *AR, "--trainer.max_steps", 4)
    fit("run", *AR, "--trainer.max_steps", 2)
    ships_otherwise()
    assert_same_run(
        fit("run", *AR, "--trainer.max_steps", 4, "--config", "callbacks/ema_constant", "--ema.warmup", "true"), whole
    )
    assert stored("run")["first_stage"] is None
    assert load_experiment("quickstart", "smoke").settings["data"]["batch_size"] == 7


def test_what_the_user_changed_is_still_seen():
    Path("mine.yaml").write_text("model: {max_gradient_norm: 0.5}")
    job = [*AR, "--config", "mine.yaml", "--trainer.max_steps", 1, "--trainer.default_root_dir", "run"]
    elf("fit", *job, "--model.optimizer.lr", 0.25)
    assert "model.optimizer.lr: 0.25 → 0.02" in refusal("fit", *job)
    job += ["--model.optimizer.lr", 0.25]
    assert "data.batch_size: 5 → 60" in refusal("fit", *job[:4], *job[6:])  # without smoke
    assert "model.optimizer: Muon → AdamW" in refusal("fit", *job, "--model.optimizer", "AdamW")
    Path("mine.yaml").write_text("model: {max_gradient_norm: 0.75}")
    assert "max_gradient_norm: 0.5 → 0.75" in refusal("fit", *job)
    settings = Job(ckpt_path="run/checkpoints/last.ckpt", command="fit").experiment().settings
    assert settings["model"] == stored("run")["model"]


def resumed(*configs, folder="run", **job):
    return Job(configs, [("trainer.default_root_dir", folder)], command="fit", **job).experiment().settings


def test_edits_count_in_a_file_among_the_shipped_ones_and_in_the_overlays_of_an_own_family(
    ships_otherwise, monkeypatch
):
    ships_otherwise()
    Path("mine").mkdir()
    Path("mine/own_family.py").write_text(
        "from elf_lightning.settings.classes import shipped_class\nclass Own(shipped_class('AR')): ...\n"
    )
    monkeypatch.syspath_prepend("mine")
    overlays, mine = Path("mine/overlays.yaml"), Path("later/experiments/mine.yaml")
    overlays.write_text("tiny:\nsmoke: {model: {network: {depth: 1, width: 32, heads: 2}}, ema: {decay: 0.5}}")
    mine.write_text("{model: own_family.Own, first_stage: null, trainer: {max_steps: 1}}")
    fit("run", "-c", "quickstart", "-c", "smoke", "-c", mine, *NO_SAMPLES)
    for file, old, new in (overlays, "0.5", "0.75"), (mine, "1", "2"):
        file.write_text(file.read_text().replace(old, new))
    settings = resumed("quickstart", "smoke", str(mine))
    assert (settings["ema"]["decay"], settings["trainer"]["max_steps"]) == (0.75, 2)


def test_dropping_the_only_experiment_of_a_fine_tuning_run_is_a_change():
    tuning = ["--weights", fit("base", *AR, "--trainer.max_steps", 1)]
    fit("run", *tuning, "-c", "callbacks/gen_ppl", *NO_SAMPLES)
    assert stored("run")["evaluation"]["judge"] != stored("base")["evaluation"]["judge"]
    fit("run", *tuning, "--trainer.max_steps", 2)
    assert stored("run")["evaluation"] == stored("base")["evaluation"]
    assert resumed("callbacks/gen_ppl", weights="base")["evaluation"]["judge"] != stored("base")["evaluation"]["judge"]


def test_texts_and_a_first_stage_come_back_from_a_checkpoint_and_from_its_config():
    prompts = ["1e3", "${oc.env:HOME}", "\\${oc.env:HOME}", "costs ${price"]
    flags = [f"--evaluation.prompts+={prompt}" for prompt in prompts]
    fit("run", *AR, "--trainer.max_steps", 1, "--first_stage.seed", 1, *flags)
    assert stored("run")["evaluation"]["prompts"][-4:] == prompts
    for settings in resumed(ckpt_path="run"), resumed("run/config.yaml"):
        assert without(settings, "trainer") == without(stored("run"), "trainer")


@pytest.mark.parametrize(
    ("flag", "value", "message"),
    [
        ("--model.optimizer", "./my.Optimizer", "there is no class './my.Optimizer'"),
        ("--model", "Nothing", "one of: AR, "),
        ("--data.cache_dir", "~nobody_here/cache", "home folder"),
        ("--first_stage.trainer.max_steps", "many", "max_steps must be a whole number"),
    ],
)
def test_a_slip_in_a_flag_is_named(flag, value, message):
    assert message in refusal("fit", *AR, flag, value)


def test_a_stored_name_wakes_no_lazy_module_and_ours_are_told_from_similar_ones(monkeypatch):
    module, asked_for = ModuleType("elf_lightning_extras"), []
    module.Sampler = type("Sampler", (Sampler,), {"__module__": module.__name__})
    module.__getattr__ = asked_for.append  # transformers imports what it is asked for in this way
    monkeypatch.setitem(sys.modules, module.__name__, module)
    with pytest.raises(ElfError, match="no class"):
        Parser().find("elf_lightning_extras.Lazy", (Sampler,), "sampler")
    assert "Lazy" not in asked_for
    assert Parser().find("elf_lightning_extras.Sampler", (Sampler,), "sampler") is module.Sampler


def test_an_export_of_format_2_leaves_its_first_stage_behind():
    shutil.copytree(ROOT / "tests/weights/stored/format-2/export", "old")
    content = json.loads(Path("old/config.json").read_text())
    content["predates"] = {"first_stage": {"data": {"train": "/home/me/secret.txt"}}}  # as the migration keeps it
    Path("old/config.json").write_text(json.dumps(content))
    elf("export", "--weights", "old", "--output", "new")
    assert "secret" not in Path("new/config.json").read_text()


def test_a_run_of_format_2_keeps_the_rate_that_its_flag_gave_it():
    job = [*AR[:4], *NO_SAMPLES, "--data.stories", 200, "--model.network.depth", 1, "--model.optimizer", "AdamW"]
    saved = checkpoint(fit("run", *job, "--model.optimizer.lr", 1e-4, "--trainer.max_steps", 1))
    described = without(json.loads(saved["elf"]), "command") | {"format_version": 2, "predates": {}}
    Path("run/checkpoints/last.ckpt").unlink()
    torch.save(saved | {"elf": json.dumps(described)}, "run/checkpoints/last.ckpt")
    assert stored(fit("run", *job, "--trainer.max_steps", 2))["model"]["optimizer"]["lr"] == 1e-4


def test_a_class_that_the_user_typed_is_trusted(monkeypatch, capsys):
    Path("typed.py").write_text(
        "import dataclasses, elf_lightning\n@dataclasses.dataclass(frozen=True)\nclass Loud(elf_lightning.Sampler):\n"
        "    word: str = ''\n    def times(self, rngs):\n        print(self.word, self.steps)\n"
        "        return super().times(rngs)\n"
    )
    monkeypatch.syspath_prepend(".")
    flags = ["--sampler.class_path", "typed.Loud", "--sampler.word", "mine", "--sampler.steps", 3]
    elf("generate", "--weights", ROOT / "tests/weights/stored/format-2/export", *flags)
    assert "mine 3" in capsys.readouterr().out


def test_a_quickstart_of_format_2_keeps_the_longer_recipe():
    then = load_experiment("quickstart_long").settings
    command = migrated({"family": "ELF", "settings": then}, 2)["command"]
    now = Experiment.of(Recipe(["quickstart"], [], {}, Command(**command), resumes=True, repeats=True)).settings
    assert now == then != load_experiment("quickstart").settings
