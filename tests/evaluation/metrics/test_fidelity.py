import csv
import json
from pathlib import Path
from statistics import fmean

import pytest
import torch

from elf_lightning import ElfError
from elf_lightning.evaluation.metrics import fidelity
from elf_lightning.evaluation.metrics.fidelity import FidelityJudge
from elf_lightning.evaluation.metrics.scores import Verdict
from tests.evaluation.entailment import save_fidelity_judge
from tests.running import elf, records, refusal


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_fidelity_judge(tmp_path_factory.mktemp("models") / "entailment")


@pytest.fixture
def by_words(monkeypatch):
    """Makes any judge contradict after a "not", and else entail what occurs in the premise. Lists what it reads."""
    read = []

    def classify(judge, windows):
        assert max(len(window["input_ids"]) for window in windows) <= 48
        pairs = [judge.tokenizer.decode(window["input_ids"][1:-1]).split("</s> </s>") for window in windows]
        read.extend(pairs)
        labels = (
            "contradicted" if "not" in premise else "entailed" if text.strip() in premise else "neutral"
            for premise, text in pairs
        )
        return [Verdict(label, float(label == "entailed"), float(label == "contradicted")) for label in labels]

    monkeypatch.setattr(FidelityJudge, "_classify", classify)
    return read


def score(capsys, *arguments):
    elf("score", *arguments)
    return json.loads(capsys.readouterr().out)


def test_verdicts_are_the_models_own_under_its_configs_labels(folder, files):
    judge, targets = FidelityJudge(folder), [row["target"] for row in records(files / "train.jsonl")]
    texts = [*targets[1:], "a dog </s> runs"]  # BART refuses a batch in which one row has another EOS
    verdicts = judge.score([[target] for target in targets], texts)
    for target, text, verdict in zip(targets, texts, verdicts, strict=True):
        with torch.no_grad():
            chances = judge.model(**judge.tokenizer(target, text, return_tensors="pt")).logits[0].softmax(0)
        assert verdict.label == ["neutral", "contradicted", "entailed"][chances.argmax()]
        assert verdict[1:] == pytest.approx(chances[[2, 1]].tolist(), abs=1e-4)
    assert len({verdict.label for verdict in verdicts}) > 1


def test_a_model_without_both_labels_is_refused(files):
    with pytest.raises(ElfError, match="must name entailment and contradiction, and has label_0"):
        FidelityJudge(str(files / "judge"))


def test_long_texts_are_read_in_parts_and_never_cut(folder, by_words, monkeypatch):
    judge = FidelityJudge(folder)

    def label(premises, text):
        return judge.score([premises], [text])[0].label

    for before in range(0, 200, 3):  # wherever it lies, one part holds the whole statement
        assert label(["the " * before + "a small dog runs" + " the" * (200 - before)], "a small dog runs") == "entailed"
    denial = "the " * 200 + "not"
    assert (label([denial], "a dog"), label(["a dog " + denial], "a dog")) == ("contradicted", "entailed")
    assert (label(["a cat"], "a dog"), label(["a cat", "a dog"], "a dog")) == ("neutral", "entailed")
    assert (label(["the " * 99], "the " * 50), label(["the " * 99], "the " * 50 + "dog")) == ("entailed", "neutral")
    assert label(["a dog"], " ") == label([""], "a dog") == "neutral"
    monkeypatch.setattr(fidelity, "FIDELITY_WINDOWS", 10)
    with pytest.raises(ElfError, match="more than 10 of the judge's windows"):
        label(["the " * 999], "a dog")


def test_a_pair_is_judged_once(folder, by_words):
    judge = FidelityJudge(folder)
    judge.score([["a dog"]] * 3, ["dog", "dog ", "cat"])
    judge.score([["a dog"]] * 2, ["cat", "man"])
    assert len(by_words) == 3


def test_elf_score_judges_by_references_or_sources(folder, by_words, capsys):
    Path("outputs.txt").write_text("a dog\na cat\n\n\na man\n\n")
    Path("references.txt").write_text("a dog runs\nnot a cat\n\na tree\na man\n")
    Path("sources.txt").write_text("a dog runs\nthe house\n\na tree\n")
    flags = ["outputs.txt", "--fidelity", "--fidelity_judge", folder]
    figures = score(capsys, *flags, "--references", "references.txt")
    assert (figures["entailed"], figures["contradicted"]) == (50, 25)
    assert f"judge:{folder}|premise:reference" in figures["fidelity_signature"]
    flags += ["--premise", "source", "--sources", "sources.txt"]
    assert "outputs, but sources.txt has 4 sources" in refusal("score", *flags)
    Path("sources.txt").write_text("a dog runs\nthe house\n\na tree\nthe cat\n")
    figures = score(capsys, *flags)
    assert (figures["entailed"], figures["contradicted"], figures["samples"]) == (25, 0, 4) and "judge" not in figures
    assert score(capsys, *flags, "--references", "references.txt")["references"]["entailed"] == 50


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--fidelity"], "needs --references, or --premise source"),
        (["--fidelity", "--premise", "source"], "needs --sources"),
        (["--premise", "source"], "--premise needs --fidelity"),
        (["--per_text", "scores.txt"], "a table's name ends in"),
        (["--per_text", "./outputs.csv"], "would overwrite outputs.csv"),
    ],
)
def test_elf_score_refuses(flags, message):
    Path("outputs.csv").write_text("generated\na dog\n")
    assert message in refusal("score", "outputs.csv", *flags)


@pytest.mark.parametrize("table", ["scores.csv", "scores.tsv", "scores.jsonl", "scores.parquet"])
def test_each_texts_scores_read_back_as_they_were(folder, by_words, capsys, table):
    rows = [
        ("s1", "=1+1", "=1+1"),
        ("s2", 'a dog,\n"runs"', "not a dog"),
        ("s3", "", "'-a\tcat"),
        ("@s4", "a", "a man"),
    ]
    for name, cell, order in ("generated", 1, rows[::-1]), ("target", 2, rows):
        Path(f"{name}.jsonl").write_text("".join(json.dumps({"source": r[0], name: r[cell]}) + "\n" for r in order))
    flags = ["--fidelity", "--fidelity_judge", folder, "--per_text"]
    figures = score(capsys, "generated.jsonl", "--references", "target.jsonl", *flags, table)
    assert score(capsys, table, "--references", table, "--reference_column", "reference", *flags, "2.jsonl") == figures
    again = records("2.jsonl")
    assert [(row["source"], row["generated"], row["reference"]) for row in again] == rows
    for name in "exact_match", "rougeL", "entailed", "contradicted":
        assert fmean(row[name] for row in again) == figures[name] > 0
    if table.endswith(".csv"):
        with Path(table).open() as file:
            assert not any(cell.startswith(tuple("=+-@")) for row in csv.reader(file) for cell in row)


def test_each_text_has_its_own_gen_ppl(files, capsys):
    Path("outputs.txt").write_text("a dog runs\n\nthe the the the the\n")
    Path("first.txt").write_text("a dog runs\n")
    score(capsys, "outputs.txt", "--judge", files / "judge", "--per_text", "scores.jsonl")
    first, empty, last = records("scores.jsonl")
    assert first["gen_ppl"] == pytest.approx(score(capsys, "first.txt", "--judge", files / "judge")["gen_ppl"], 1e-4)
    assert (empty["gen_ppl"], last["repeated_4grams"], last["id"]) == (None, 0.5, 2)


@pytest.mark.slow
def test_the_default_judge_tells_a_paraphrase_from_a_changed_fact():
    premise = "The weather was mild that week. " * 100 + "The striker will miss two games with a calf injury."
    texts = ["A calf injury keeps the striker out of two games.", "The striker is fit and will miss no games."]
    judge = FidelityJudge()
    assert [verdict.label for verdict in judge.score([[premise]] * 2, texts)] == ["entailed", "contradicted"]
