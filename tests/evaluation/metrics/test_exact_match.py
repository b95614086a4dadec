import json
from dataclasses import replace
from decimal import Decimal
from pathlib import Path

import pytest

from elf_lightning import Pipeline
from elf_lightning.core.answers import answer_of, majority
from elf_lightning.evaluation.metrics.marks import marks
from elf_lightning.evaluation.metrics.references import against_references
from elf_lightning.evaluation.metrics.scores import variety
from elf_lightning.inference.sampling import Writer
from tests.running import elf, fit, records, refusal, report


@pytest.mark.parametrize(
    ("text", "number"),
    [
        ("3 and 4 make 7.\n#### 7", "7"),
        ("The ANSWER IS $1,200.50, not 3", "1200.5"),
        ("Answer: 3. No, the answer is -4 or 5", "-4"),
        ("She had 16 and then 18.", "18"),
        ("It is 12. That is my answer:", "12"),
        ("10-3", "3"),
        ("a loss of \u2212$5", "-5"),
        ("about .5", "0.5"),
        ("#### 12345678901234567890123456789012", "12345678901234567890123456789012"),
        ("print(6 * 7)", "7"),
        ("none", None),
    ],
)
def test_a_texts_final_number(text, number):
    assert answer_of(text, "number") == (number and Decimal(number))


def test_the_majority_wins_and_the_first_breaks_a_tie():
    assert majority(["no idea", "none", "nothing", "so 1", "2.0", "the answer is 2"], "number") == 4
    assert (majority(["b", "a", " a", "b"], "text"), majority(["", "", "a"], "text"), majority(["x"], "number")) == (
        0,
        2,
        0,
    )


def test_elf_score_matches_texts_or_numbers(capsys):
    Path("outputs.txt").write_text("so  18 eggs\nThe answer is 1,000.0\n\nSo 3\n")
    Path("references.txt").write_text("so 18 eggs\n#### 1000\n#### 0\nso 3\n")
    Path("words.txt").write_text("1\n2\nthree\n4\n")
    for flags, right in ([], 25), (["--answer", "number"], 75):
        elf("score", "outputs.txt", "--references", "references.txt", *flags)
        assert json.loads(capsys.readouterr().out)["exact_match"] == right
    assert "words.txt, reference 3" in refusal(
        "score", "outputs.txt", "--references", "words.txt", "--answer", "number"
    )
    assert "needs --references" in refusal("score", "outputs.txt", "--answer", "number")
    assert against_references(["a", "b"], ["a", "c"], ["d", "b"])["exact_match"] == 100


def test_right_short_answers_have_not_collapsed():
    outputs, references = ["7"] * 9, [f"Add {i} to {7 - i}, which gives\n#### 7" for i in range(9)]
    figures, real = variety(outputs) | {"copied": 1.0}, variety(references)
    assert marks(figures, real) == ["alike", "low entropy", "copied"]
    assert marks(figures, real, has_answers=True) == marks(figures | {"exact_match": 90}, real) == []
    assert marks(variety([""]), real, has_answers=True) == ["empty"]


def test_a_run_with_answers_ranks_by_them_and_its_candidates_vote(jobs, monkeypatch, no_pictures):
    Path("sums.csv").write_text("source,target\n" + "".join(f"one and {i},it is {i + 1}\n" for i in range(4)))
    draw, texts = Writer.draw, ["it is 1", "so 2", "it is 3", "#### 2.0"]

    def scripted(writer, draws, extras):
        return [replace(s, text=texts[k]) for s, (_, k, _) in zip(draw(writer, draws, extras), draws, strict=True)]

    monkeypatch.setattr(Writer, "draw", scripted)
    flags = ["--config", "pairs", "--config", "baselines/mdlm", "--config", "smoke", "--trainer.max_steps", 1]
    flags += [
        "--evaluation.answer",
        "number",
        "--data.batch_size",
        4,
        "--evaluation.num_samples",
        4,
        "--data.train",
        "sums.csv",
    ]
    run = fit("run", *flags, "--data.validation", "sums.csv", "--evaluation.sweep", "{candidates: [4]}")
    figures = [point["figures"] for point in report(run)["points"]]
    assert [(point["exact_match"], point["any_match"]) for point in figures] == [(25, 25), (25, 75)]
    assert report(run)["protocol"]["quality"] == "exact_match" and (run / "checkpoints/best.ckpt").exists()
    assert records(next(run.glob("samples/*/candidates=4.jsonl")))[0]["generated"] == "so 2"
    assert Pipeline.from_pretrained(run)("one and 1", candidates=4) == ["so 2"]
    assert "reference 1: there is no number" in refusal("fit", *jobs["pairs"], "--evaluation.answer", "number")
