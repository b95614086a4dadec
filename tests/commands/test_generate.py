import json
from pathlib import Path

import pytest
import torch

from elf_lightning import ElfError, Pipeline, Sampler
from elf_lightning.inference.sampling import Writer
from tests.running import elf, finish, records, refusal, start


def test_a_sample_follows_from_its_seed_and_number(runs):
    pipeline = Pipeline.from_pretrained(runs["text"], device="cpu")
    texts = pipeline(num_samples=5, sampler=Sampler(steps=4), batch_size=5)
    assert texts[:3] == pipeline(num_samples=3, sampler=Sampler(steps=4), batch_size=2)
    assert len({*texts, *pipeline(num_samples=5, sampler=Sampler(steps=4), seed=1)}) == 10
    assert pipeline.sampler == Sampler(steps=2, source_guidance=2)


def test_given_noise_replaces_the_seed(runs):
    pipeline, noise = Pipeline.from_pretrained(runs["pairs"], device="cpu"), torch.randn(2, 32, 512)
    sources, sampler = ["ein Hund", "eine Katze"], Sampler(4, 0.0, 1.0, 2.0, "uniform")
    tokens = [
        [s.tokens for b in pipeline.stream(range(2), sources, sampler, seed, 1, n) for s in b]
        for seed, n in ((0, noise), (1, noise), (0, None))
    ]
    assert tokens[0] == tokens[1] != tokens[2]
    with pytest.raises(ElfError, match=r"shape \(rows, 32, 512\)"):
        pipeline(sources, noise=noise[:, :5])


def test_output_line_i_belongs_to_input_line_i(runs, capsys):
    Path("in.txt").write_bytes(("\ufeffein Hund\r\n\r\n" + "Katze " * 40 + "\r\nein\u2028Baum\r\n").encode())
    for output in "out.jsonl", "out.txt":
        with pytest.warns(UserWarning, match="1 of 4 sources were cut to the model's 16 tokens"):
            elf("generate", "--weights", runs["pairs"], "--input", "in.txt", "--output", output, "--batch_size", 3)
    rows = records("out.jsonl")
    assert [(row["id"], row["source"][:5], row["source_cut"]) for row in rows] == [
        (0, "ein H", False),
        (1, "", False),
        (2, "Katze", True),
        (3, "ein\u2028B", False),
    ]
    assert rows[1]["generated"] == "" and Path("out.txt").read_text() == "".join(
        row["generated"] + "\n" for row in rows
    )
    elf("generate", "--weights", runs["pairs"], "--source", "ein Hund")
    assert capsys.readouterr().out == rows[0]["generated"] + "\n"


def test_the_trajectory_has_each_step_and_ends_in_the_sample(runs, capsys):
    elf("generate", "--weights", runs["text"], "--trajectory", "--sampler.steps", 3, "--output", "out.jsonl")
    (row,) = records("out.jsonl")
    assert len(row["trajectory"]) == 3 and row["trajectory"][-1] == row["generated"]
    assert f"[sample 0, step 2/3] {row['trajectory'][1]}" in capsys.readouterr().out


@pytest.mark.parametrize("existing", [False, True])
def test_an_interrupted_generation_keeps_its_work_and_any_earlier_file(runs, monkeypatch, existing):
    sample, kept = Writer.samples, Path("out.partial.jsonl" if existing else "out.jsonl")

    def interrupted(self, indices, *rest):
        if indices[0] == 4:
            assert len(records(kept)) == 4  # on the disk already, so even a kill keeps them
            raise KeyboardInterrupt
        return sample(self, indices, *rest)

    monkeypatch.setattr(Writer, "samples", interrupted)
    if existing:
        Path("out.jsonl").write_text("precious")
    with pytest.raises(KeyboardInterrupt):
        elf("generate", "--weights", runs["text"], "--num_samples", 6, "--batch_size", 2, "--output", "out.jsonl")
    assert len(records(kept)) == 4
    assert not existing or Path("out.jsonl").read_text() == "precious"


def test_bad_requests_are_named(runs):
    Path("in.txt").write_text("ein Hund\n")
    assert "takes no source" in refusal("generate", "--weights", runs["text"], "--source", "a")
    assert "needs a source" in refusal("generate", "--weights", runs["pairs"], "--num_samples", 2)
    assert "overwrite its input" in refusal(
        "generate", "--weights", runs["pairs"], "--input", "in.txt", "--output", "in.txt"
    )
    assert "Cannot use the device" in refusal("generate", "--weights", runs["text"], "--device", "abacus")
    assert "no setting 'sampler.step'" in refusal("generate", "--weights", runs["text"], "--sampler.step", 3)


def test_sampling_text_does_not_wait_for_the_import_of_an_encoder(runs):
    lines = finish(start("generate", "--weights", runs["text"], launcher=["-X", "importtime"])).splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines if line.startswith("import time:")}
    assert "torch" in imported and not {"transformers", "datasets", "lightning"} & imported


def test_generated_files_can_be_scored(runs, files, capsys):
    elf("generate", "--weights", runs["text"], "--num_samples", 3, "--output", "out.jsonl")
    elf("score", "out.jsonl", "--judge", files / "judge")
    assert json.loads(capsys.readouterr().out)["samples"] == 3
