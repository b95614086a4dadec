import json
import math
import random
import subprocess
import sys
import tracemalloc
import unicodedata
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sacrebleu import sentence_chrf

from elf_lightning import ElfError
from elf_lightning.core.consensus import consensus, pairwise_chrf
from elf_lightning.evaluation.metrics import scores
from elf_lightning.evaluation.metrics.judge import Judge
from elf_lightning.evaluation.metrics.marks import marks
from elf_lightning.evaluation.metrics.references import against_references, paired_bootstrap, paired_exact_match
from elf_lightning.evaluation.metrics.scores import TextScore
from tests.running import elf, records, refusal


@pytest.fixture(scope="module")
def judge(files):
    return Judge(str(files / "judge"))


def score(capsys, *arguments):
    elf("score", *arguments)
    return json.loads(capsys.readouterr().out)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "right"), [("gpt2", 24.782), ("gpt2-large", 25.381)])
def test_the_judge_gives_the_right_answers(shared, capsys, name, right):
    figures = score(capsys, shared / "elf_outputs/owt_32_steps.jsonl", "--judge", f"openai-community/{name}")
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


def test_a_texts_score_does_not_depend_on_its_neighbours(judge):
    text = "the dog the dog"
    (alone,), among = judge.score([text]), judge.score(["a much longer text " * 9, text, " ", "hi"])
    assert among[1][:3] == pytest.approx(alone[:3], rel=1e-5) and among[2] is None
    assert among[1].features == pytest.approx(alone.features, abs=1e-4)
    tokens = torch.tensor([[*judge.tokenizer.encode(text), judge.tokenizer.eos_token_id]])
    assert alone.nll / alone.targets == pytest.approx(judge.model(tokens, labels=tokens).loss.item(), rel=1e-5)
    assert alone.targets == 4 and alone.entropy == pytest.approx(1.5 * math.log(2))
    assert judge.score(["dog " * 2000])[0].targets == 1023


def test_features_are_the_last_hidden_state_at_up_to_512_tokens(judge):
    texts = ["the dog sleeps", "a red cat runs. " * 150]
    for text, judged in zip(texts, judge.score(texts), strict=True):
        tokens = judge.tokenizer.encode(text, return_tensors="pt")[:, :512]
        right = judge.model.base_model(tokens).last_hidden_state[0, -1].detach().numpy()
        assert judged.features == pytest.approx(right, abs=1e-4)


def test_features_see_neither_outer_spaces_nor_how_an_accent_is_stored(judge):
    plain, *others = judge.score(["a café", "a café ", " a café", "\na café\n\n", "a cafe\u0301"])
    assert all(other.features == pytest.approx(plain.features, abs=1e-4) for other in others)
    assert others[0].targets == plain.targets + 1 and others[-1].nll == pytest.approx(plain.nll)


def test_the_judge_keeps_a_precision_that_a_script_has_set(judge):
    (right,), cuda, cpu = judge.score(["the dog"]), torch.backends.cuda.matmul, torch.backends.mkldnn.matmul
    before = cuda.fp32_precision, cpu.fp32_precision
    try:
        cuda.fp32_precision, cpu.fp32_precision = "tf32", "bf16"
        assert judge.score(["the dog"])[0].nll == right.nll
        assert (cuda.fp32_precision, cpu.fp32_precision) == ("tf32", "bf16")
    finally:
        cuda.fp32_precision, cpu.fp32_precision = before


@pytest.mark.parametrize(
    ("kind", "settings", "cause"),
    [
        ("roberta", {"intermediate_size": 8}, "no causal language model"),
        ("bart", {"decoder_layers": 1, "decoder_attention_heads": 1}, "no causal language model"),
        ("gpt2", {"tie_word_embeddings": False}, "lacks weights"),
    ],
)
def test_a_judge_must_be_a_whole_causal_model(judge, kind, settings, cause):
    from transformers import AutoConfig, AutoModel

    shape = {"vocab_size": 50257, "hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    AutoModel.from_config(AutoConfig.for_model(kind, **shape, **settings)).save_pretrained(kind)
    judge.tokenizer.save_pretrained(kind)
    with pytest.raises(ElfError, match=cause):
        Judge(kind)


def marks_of(outputs, references):
    return marks(scores.variety(outputs), scores.variety(references))


def test_marks_count_characters_where_a_script_has_no_spaces():
    references = ["狗猫家树。", "男女孩车。", "书桌狗家。", "猫树男书。"]
    assert marks_of(["狗猫 家树。", *references[1:]], references) == []
    assert "repetitive" in marks_of([text[:2] + "书" * 200 for text in references], references)


def test_one_wrong_answer_among_answers_of_one_word_is_no_collapse():
    answers = [f"word{i}" for i in range(100)]
    one_longer = ["two words", *answers[1:]]
    assert marks_of(one_longer, answers) == marks_of(answers, one_longer) == []
    assert marks_of([f"{word} and so on" for word in answers], answers) == ["high entropy"]


@given(st.lists(st.text("aé 书ไ.\n", min_size=1).filter(str.strip), min_size=1))
def test_outputs_that_equal_their_references_get_no_mark(references):
    outputs = [unicodedata.normalize("NFD", text) for text in references]
    assert marks_of(outputs, references) == [] and scores.variety(outputs) == scores.variety(references)


def test_rouge_keeps_the_accents_of_other_languages():
    assert against_references(["bà má cá"], ["bò mù cò"])["rouge1"] == 0
    assert against_references(["die Tür ist schön", "er war"], ["die Tür ist schön", "er wär"])["rouge1"] == 75


def test_no_figure_sees_how_an_accent_is_stored():
    composed = ["Die Tür führt über die Brücke .", "Schöne Grüße für den Bären ."]
    apart = [unicodedata.normalize("NFD", text) for text in composed]
    right = against_references(composed, composed)
    assert against_references(apart, composed) == against_references(composed, apart) == right
    assert [system["bleu"].score for system in paired_bootstrap([composed, apart], apart)] == [right["bleu"]] * 2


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


def test_only_a_continuations_tokens_count(judge):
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


def test_many_long_candidates_take_little_memory():
    rng = random.Random(0)
    texts = ["".join(rng.choices("abcdefghijklmnop", k=400)) for _ in range(256)]
    tracemalloc.start()
    try:
        chrf, (_, peak) = pairwise_chrf(texts), tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 400 * sum(map(len, texts))  # bytes
    assert chrf[3, 200] == pytest.approx(sentence_chrf(texts[3], [texts[200]]).score)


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


def test_exact_answers_are_compared_by_their_numbers_and_not_by_their_words():
    references = [f"#### {i}" for i in range(100)]
    systems = [[f"The answer is {i if i < right else -1}." for i in range(100)] for right in (50, 50, 51, 80)]
    first, same, close, better = (row["exact_match"] for row in paired_exact_match(systems, references, "number"))
    assert (first.score, first.p_value, same.p_value, better.score) == (50, None, 1, 80)
    assert first.margin == pytest.approx(1.96 * 5, abs=1) and close.p_value > 0.2 and better.p_value < 0.01


def test_no_flag_is_ignored(capsys):
    Path("out.txt").write_text("a dog\na cat\n")
    assert "column 'en'" in refusal("score", "out.txt", "--references", "out.txt", "--reference_column", "en")
    assert "column 'en'" in refusal("score", "out.txt", "--column", "en")
    assert "--reference_column needs --references" in refusal("score", "out.txt", "--reference_column", "en")
    assert {"self_bleu", "distinct"} <= (figures := score(capsys, "out.txt", "--judge", "null")).keys()
    assert "gen_ppl" not in figures


def test_outputs_meet_their_references_by_source_where_both_files_name_it(capsys):
    rows = [{"source": f"Satz {i}", "target": f"this is sentence {i} of {i * 7} in all"} for i in range(4)]
    outputs = [{"source": row["source"], "generated": row["target"]} for row in rows]

    def write(name, items):
        Path(name).write_text("".join(json.dumps(item) + "\n" for item in items))
        return name

    references = ["--references", write("references.jsonl", rows)]
    assert score(capsys, write("reversed.jsonl", outputs[::-1]), *references)["bleu"] == pytest.approx(100)
    cut = [row | {"source": "Satz"} for row in outputs]  # as a run's own samples may show them
    assert score(capsys, write("cut.jsonl", cut), *references)["bleu"] == pytest.approx(100)
    assert "no output for the source 'Satz 0'" in refusal("score", write("a.jsonl", outputs[1:] + cut[:1]), *references)


def test_scoring_against_references_does_not_wait_for_torch():
    Path("lines.txt").write_text("the dog sleeps under the tree\n")
    script = "import sys, elf_lightning.commands.cli as cli; cli.run(sys.argv[1:]); assert 'torch' not in sys.modules"
    printed = subprocess.check_output([sys.executable, "-c", script, "score", "lines.txt", "--references", "lines.txt"])
    assert json.loads(printed)["chrf"] == 100
