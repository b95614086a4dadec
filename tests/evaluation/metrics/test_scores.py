import json
import math
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sacrebleu import sentence_chrf

from elf_lightning.core.consensus import consensus, pairwise_chrf
from elf_lightning.evaluation.metrics import scores
from elf_lightning.evaluation.metrics.judge import Judge
from elf_lightning.evaluation.metrics.references import against_references, paired_bootstrap
from elf_lightning.evaluation.metrics.scores import TextScore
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
    assert round(figures["bleu_cased"], 3) == 24.479
    assert "case:lc|eff:yes" in figures["bleu_signature"] and "gen_ppl" not in figures


def test_a_texts_score_does_not_depend_on_its_neighbours(files):
    judge, text = Judge(str(files / "judge")), "the dog the dog"
    (alone,), among = judge.score([text]), judge.score(["a much longer text " * 9, text, " ", "hi"])
    assert among[1][:3] == pytest.approx(alone[:3], rel=1e-5) and among[2] is None
    assert among[1].features == pytest.approx(alone.features, abs=1e-4)
    tokens = torch.tensor([[*judge.tokenizer.encode(text), judge.tokenizer.eos_token_id]])
    assert alone.nll / alone.targets == pytest.approx(judge.model(tokens, labels=tokens).loss.item(), rel=1e-5)
    assert alone.targets == 4 and alone.entropy == pytest.approx(1.5 * math.log(2))
    assert judge.score(["dog " * 2000])[0].targets == 1023


def test_gen_ppl_pools_tokens_and_entropy_averages_texts():
    figures = scores.judged([TextScore(1.0, 1, 1.0), None, TextScore(7.0, 3, 2.0)])
    assert figures == pytest.approx({"gen_ppl": math.e**2, "entropy": 1.5})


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


def test_only_a_continuations_tokens_count(files):
    judge = Judge(str(files / "judge"))
    prompts = ["the dog", "the dog ", " a cat" * 900, "", "the"]
    own, spaced, long, bare, empty = judge.score_continuations(
        prompts, [" sees a man", "sees a man", " sees a man", " sees a man", " "]
    )
    tokens = torch.tensor([judge.tokenizer.encode("the dog sees a man")])
    labels = tokens.masked_fill(torch.arange(5) < 2, -100)
    assert scores.perplexity([own]) == pytest.approx(judge.model(tokens, labels=labels).loss.exp().item(), rel=1e-4)
    assert spaced[:3] == pytest.approx(own[:3]) and empty is None
    assert own.targets == long.targets == bare.targets == 3 and long.nll != pytest.approx(own.nll)


@given(st.lists(st.text("ab é", max_size=12), min_size=1, max_size=5))
def test_pairwise_chrf_is_sacrebleus(texts):
    right = [sentence_chrf(text, [reference]).score for text in texts for reference in texts]
    assert pairwise_chrf(texts).ravel().tolist() == pytest.approx(right)


def test_the_consensus_is_the_text_that_agrees_best():
    assert consensus(["zebras", "a dog runs", "a dog runs home", "the dog runs home", ""]) == 2
    assert (consensus(["only"]), consensus(["", "a", "b"]), consensus(["", ""])) == (0, 1, 0)


def test_every_file_of_references_counts(capsys):
    Path("out.txt").write_text("the dog runs home\nthe cat sleeps here\n")
    Path("a.txt").write_text("the dog runs home\nsomething else entirely now\n")
    Path("b.txt").write_text("nothing of that kind\nthe cat sleeps here\n")
    figures = score(capsys, "out.txt", "--references", "a.txt", "--references", "b.txt")
    assert [figures[name] for name in ("bleu", "chrf", "rouge2")] == pytest.approx([100] * 3)
    assert "nrefs:2" in figures["bleu_signature"]


@pytest.mark.parametrize(
    ("text", "other"),
    [
        ("Собака бежит домой сегодня", "Собака бежит домой вчера"),
        ("我今天用iPhone打电话", "我昨天用iPhone打电话"),
        ("कुत्ता आज घर भागता है", "कुत्ता आज घर भागता था"),
        ("いぬがいえにはしる", "ねこがいえにはしる"),
    ],
)
def test_bleu_and_rouge_work_in_any_script(text, other):
    same, near = against_references([text], [text]), against_references([other], [text])
    for name in "bleu", "chrf", "rouge1", "rouge2", "rougeL":
        assert same[name] == pytest.approx(100) and 40 < near[name] < 95, name


def test_english_rouge_is_rouge_scores_own():
    from rouge_score.rouge_scorer import RougeScorer

    text, reference = "Zurich's cafes opened", "Zürich's café opens with a π"
    right = RougeScorer(["rouge1"], use_stemmer=True).score(reference, text)["rouge1"].fmeasure
    assert against_references([text], [reference])["rouge1"] == pytest.approx(100 * right)


def test_the_paired_bootstrap_tells_a_real_difference_from_none():
    references = [f"the dog number {i} runs home" for i in range(40)]
    worse = [text if i % 2 else "a cat sleeps" for i, text in enumerate(references)]
    first, same, better = paired_bootstrap([worse, worse, references], references)
    assert first["chrf"].score == against_references(worse, references)["chrf"] and first["bleu"].margin > 5
    assert (first["bleu"].p_value, same["bleu"].p_value) == (None, 1) and better["bleu"].p_value < 0.01


def test_no_flag_is_ignored(capsys):
    Path("out.txt").write_text("a dog\na cat\n")
    assert "column 'en'" in refusal("score", "out.txt", "--references", "out.txt", "--reference_column", "en")
    assert "column 'en'" in refusal("score", "out.txt", "--column", "en")
    assert "--reference_column needs --references" in refusal("score", "out.txt", "--reference_column", "en")
    assert {"self_bleu", "distinct"} <= (figures := score(capsys, "out.txt", "--judge", "null")).keys()
    assert "gen_ppl" not in figures
