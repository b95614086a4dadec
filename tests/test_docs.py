"""Every command and Python example in the README and the docs, page by page, at smoke size."""

import csv
import json
import re
import shlex
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch

from elf_lightning import Pipeline
from elf_lightning.data.reading.files import InMemory
from elf_lightning.data.reading.hub import HubSource
from elf_lightning.evaluation.metrics.fidelity import FidelityJudge
from elf_lightning.evaluation.metrics.judge import Judge
from elf_lightning.networks import Network
from elf_lightning.stages.job import Job
from elf_lightning.weights import loader
from elf_lightning.weights.authors import convert
from tests.evaluation.entailment import save_fidelity_judge
from tests.recorded import FOLDER
from tests.running import ROOT, elf, records

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(bash|python|yaml)\n(.*?)^```", re.MULTILINE | re.DOTALL)
SMALL = (
    "--config smoke --trainer.accelerator cpu --trainer.devices 1 --trainer.strategy auto --evaluation.num_samples 2"
)
BRIEF = {
    "fit": "--trainer.max_steps 3",
    "distill": "--trainer.max_steps 1 --distill.rounds [1]",
}
#: The methods that have no `rounds`.
BRIEF_METHODS = dict.fromkeys(("distill/mmd", "distill/probe", "distill/repetition"), "--trainer.max_steps 1")


def write_in_the_authors_format(run, path):
    """A network of the shape that `--config smoke` describes, under their names and with their transposed kernels."""
    ours = Network(Pipeline.from_pretrained(run).family.architecture, 512, torch.arange(32100)).state_dict()
    names = [name for name in torch.load(FOLDER / "checkpoint_7")["params"] if "blocks.1." not in name]
    theirs = {name: ours[next(iter(convert({name: torch.zeros(1, 1)})))] for name in names}
    theirs = {name: t.T.contiguous() if name.endswith("_kernel") else t for name, t in theirs.items()}
    torch.save({"params": theirs, "ema_params1": theirs, "step": 95085}, path)


@pytest.fixture
def a_users_folder(files, runs, monkeypatch):
    """The files that the pages speak of, and smoke-size stand-ins for what is on the hub."""
    pairs, text = records(files / "train.jsonl"), (files / "text.txt").read_text()
    nested = [
        {
            "text": p["target"] * 9,
            "post": {"body": p["target"] * 9},
            "translation": {"de": p["source"], "en": p["target"]},
            "generated": p["target"],
        }
        for p in pairs
    ]
    for name in (
        "posts.jsonl",
        "samples.jsonl",
        "tinystories.jsonl",
        "multi30k/train.jsonl",
        "multi30k/validation.jsonl",
    ):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text("".join(json.dumps(row) + "\n" for row in nested))
    for name in "train.csv", "validation.csv", "test.csv":
        with Path(name).open("w") as file:
            csv.writer(file).writerows([("source", "target"), *(pair.values() for pair in pairs)])
    for name, side in {
        "train.de": "source",
        "train.en": "target",
        "outputs.txt": "target",
        "references.txt": "target",
    }.items():
        Path(name).write_text("".join(pair[side] + "\n" for pair in pairs))
    Path("my.txt").write_text(text)
    write_in_the_authors_format(runs["text"], "checkpoint_95085")

    name = Job.name.fget
    monkeypatch.setattr(Job, "name", property(lambda job: name(job).removesuffix("-smoke").replace("smoke", "run")))
    monkeypatch.setattr(loader, "_download", lambda repository: runs["pairs" if "de-en" in repository else "text"])
    monkeypatch.setattr(HubSource, "open_shards", lambda s: [InMemory(nested, s.split, s.columns, s.format).examples])
    load = Judge.__init__
    monkeypatch.setattr(Judge, "__init__", lambda judge, _: load(judge, str(files / "judge")))
    load_nli = FidelityJudge.__init__
    monkeypatch.setattr(FidelityJudge, "__init__", lambda judge, _: load_nli(judge, save_fidelity_judge("nli")))
    monkeypatch.setattr("uvicorn.Server.run", lambda *_: None)  # `elf demo` would serve for ever
    monkeypatch.syspath_prepend(".")


def run_command(words):
    if words[0] == "make":
        subprocess.run(["make", "--dry-run", *words[1:]], cwd=ROOT, check=True, capture_output=True)
    elif words[0] == "tensorboard":
        found = subprocess.check_output([sys.executable, "-m", "tensorboard.main", *words[1:], "--inspect"], text=True)
        assert "samples/frontier" in found
    else:  # the launchers have tests of their own
        launcher = next(i for i, word in enumerate(words) if word in ("elf", "elf_lightning", "scripts/slurm.sh"))
        command, *flags = words[launcher + 1 :]
        if command in ("fit", "distill", "validate", "test", "prepare"):
            brief = next((BRIEF_METHODS[flag] for flag in flags if flag in BRIEF_METHODS), BRIEF.get(command, ""))
            flags += f"{SMALL} {brief}".split()
        elif command == "demo":
            flags += ["--port", "0"]
        elif command == "generate" and "--config" in flags:
            flags += ["--config", "smoke"]
        with pytest.raises(SystemExit, match="0") if "--print_config" in flags else nullcontext():
            elf(command, *flags)


@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name)
def test_the_examples_run(page, a_users_folder, request):
    if "tensorboard --logdir" not in page.read_text():
        request.getfixturevalue("no_pictures")
    ran, variables = 0, {}  # the examples of a page go on from each other
    for language, code in BLOCK.findall(page.read_text()):
        if named := re.match(r"# (\w+\.(?:py|yaml))\n", code):
            Path(named[1]).write_text(code)
        elif language == "python":
            exec(code, variables)
        else:
            for words in filter(
                None, (shlex.split(line, comments=True) for line in code.replace("\\\n", "").splitlines())
            ):
                run_command(words)
                ran += 1
    assert ran


def anchors(page):
    return [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in re.findall(r"^#+ (.*)", page, re.M)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text()):
        assert (page.parent / target).exists(), target
        if anchor:
            assert anchor in anchors((page.parent / target).read_text()), anchor
