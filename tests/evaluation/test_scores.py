import json
import math
from pathlib import Path

import pytest
import torch

from elf_lightning.evaluation import scores
from elf_lightning.evaluation.judge import GenPerplexityAndEntropy, Judge, TextScore
from tests.running import elf, records, refusal


def score(capsys, *arguments):
    elf("score", *arguments)
    return json.loads(capsys.readouterr().out)


@pytest.mark.slow
@pytest.mark.parametrize(("judge", "right"), [("gpt2", 24.782), ("gpt2-large", 25.381)])
def test_the_judge_gives_the_right_answers(shared, capsys, judge, right):
    figures = score(capsys, shared / "elf_outputs/owt_32_steps.jsonl", "--judge", f"openai-community/{judge}")
    assert (round(figures["gen_ppl"], 3), round(figures["entropy"], 4), figures["scored_tokens"]) == (
        right,
        5.2479,
        7749,
    )


def test_bleu_and_rouge_give_the_right_answers(shared, capsys):
    references = [row["translation"]["en"] for row in records(shared / "wmt14_de-en/validation.jsonl")[:1000]]
    Path("references.txt").write_text("\n".join(references))
    figures = score(capsys, shared / "elf_outputs/wmt14_validation.jsonl", "--references", "references.txt")
    assert [round(figures[name], 3) for name in ("bleu", "rouge1", "rouge2", "rougeL")] == [
        25.834,
        59.050,
        33.309,
        53.819,
    ]
    assert "case:lc|eff:yes" in figures["bleu_signature"] and "gen_ppl" not in figures


def test_a_texts_score_does_not_depend_on_its_neighbours(files):
    judge, text = Judge(str(files / "judge")), "the dog the dog"
    (alone,), among = judge.score([text]), judge.score(["a much longer text " * 9, text, " ", "hi"])
    assert among[1] == pytest.approx(alone, rel=1e-5) and among[2] is None
    tokens = torch.tensor([[*judge.tokenizer.encode(text), judge.tokenizer.eos_token_id]])
    assert alone.nll / alone.targets == pytest.approx(judge.model(tokens, labels=tokens).loss.item(), rel=1e-5)
    assert alone.targets == 4 and alone.entropy == pytest.approx(1.5 * math.log(2))
    assert judge.score(["dog " * 2000])[0].targets == 1023


def test_the_metric_pools_tokens_and_averages_entropies():
    metric = GenPerplexityAndEntropy()
    metric.update([TextScore(2.0, 1, 1.0), None])
    metric.update([TextScore(6.0, 3, 2.0)])
    assert {name: value.item() for name, value in metric.compute().items()} == pytest.approx(
        {"gen_ppl": math.e**2, "entropy": 1.5}
    )


def test_variety():
    figures = scores.variety(["a b c d a b c d", "", "a b", "a b"])
    assert (figures["repeated_4grams"], figures["empty"], figures["distinct"]) == (0.2, 0.25, 0.75)


def test_an_empty_output_is_scored_and_a_files_last_blank_lines_are_not(capsys):
    Path("out.txt").write_bytes(b"\xef\xbb\xbfThe Dog\r\n\r\n\r\n")
    Path("ref.txt").write_text("the dog\nthe cat\n\n\n\n")
    figures = score(capsys, "out.txt", "--references", "ref.txt")
    assert (figures["samples"], figures["rouge1"], figures["empty"]) == (2, 50, 0.5)


def test_outputs_and_references_that_do_not_match_are_refused():
    (
        Path("out.txt").write_text("a\nb\nc\n"),
        Path("short.txt").write_text("a\nb\n"),
        Path("gap.txt").write_text("a\n\nc\n"),
    )
    assert "out.txt has 3 outputs, but short.txt has 2 references: line 3" in refusal(
        "score", "out.txt", "--references", "short.txt"
    )
    assert "gap.txt, line 2: the reference is missing" in refusal("score", "out.txt", "--references", "gap.txt")
