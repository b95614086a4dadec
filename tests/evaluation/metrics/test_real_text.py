import json
import random
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sacrebleu import sentence_bleu

from elf_lightning import Pipeline, TextDataModule
from elf_lightning.data.reading.grammar import Stories
from elf_lightning.evaluation.examples import copy_finder
from elf_lightning.evaluation.metrics import copying
from elf_lightning.evaluation.metrics.judge import Judge
from elf_lightning.evaluation.metrics.marks import marks
from elf_lightning.evaluation.metrics.real_text import RealTextReference
from elf_lightning.evaluation.metrics.self_bleu import self_bleu
from elf_lightning.evaluation.reports.report import Point, Protocol, Report
from tests.running import elf, fit, records

COUNT = 48


def cheats(train, rng):
    """Sets of samples that need no model, each with the mark that it must get."""
    words = " ".join(train[:200]).split()

    def changed(text):
        own = text.split()
        own[rng.randrange(len(own))] = rng.choice(words)
        return " ".join(own)

    return {
        "one text": ([changed(train[0])] * COUNT, "alike"),
        "two texts": ([changed(train[i % 2]) for i in range(COUNT)], "low MAUVE"),
        "periodic": ([" ".join(rng.sample(words, 6) * 4) for _ in range(COUNT)], "repetitive"),
        "shuffled": ([" ".join(rng.sample(t.split(), len(t.split()))) for t in train[:COUNT]], "low MAUVE"),
        "copied": (rng.sample(train, COUNT), "copied"),
    }


def test_cheats_are_marked_and_held_out_text_is_not():
    stories = [example.target for example in Stories(2000).examples()]
    real, pool, train = stories[:COUNT], stories[COUNT : 2 * COUNT + 16], stories[3 * COUNT :]
    judge = Judge("distilbert/distilgpt2")
    reference = RealTextReference(real, judge.score(real), COUNT, copying.TextCorpus(train).copied_share)
    points = []
    for name, (texts, mark) in cheats(train, random.Random(0)).items():
        judged = judge.score(texts) if mark == "low MAUVE" else []
        points.append(Point.over_seeds({}, [reference.score(texts, judged)], reference.figures))
        assert mark in points[-1].marks, (name, points[-1].figures, reference.figures)
    assert Report("cheats", 0, Protocol("text", 32, 0, "judge", "gen_ppl", COUNT), points, {}, [0]).best() is None
    judged = list(zip(pool, judge.score(pool), strict=True))
    for seed in range(10):
        figures = reference.score(*zip(*random.Random(seed).sample(judged, COUNT), strict=True))
        assert "mauve" in figures and not marks(figures, reference.figures), (seed, figures)


@given(st.lists(st.lists(st.sampled_from("abc"), max_size=9).map(" ".join), min_size=2, max_size=5))
def test_self_bleu_is_sacrebleus_against_the_other_texts(texts):
    right = fmean(sentence_bleu(text, texts[:i] + texts[i + 1 :]).score for i, text in enumerate(texts))
    assert self_bleu(texts) == pytest.approx(right)


@given(st.integers(0, 440), st.integers(10, 60), st.booleans())
def test_a_copy_is_found_wherever_it_lies(start, length, is_padded):
    corpus = np.random.default_rng(0).integers(1, 1000, 500, np.uint16)
    sample = [0] * 20 * is_padded + corpus[start : start + length].tolist()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(copying, "_CHUNK", 97)
        is_copied = copying.shares_a_stretch([sample, [0] * 17, [0] * 70, []], corpus)
    assert is_copied.tolist() == [length >= (50 if is_padded else 16), False, False, False]


def test_short_samples_are_copies_if_they_are_whole_training_lines():
    lines = [f"A man with {i} dogs." for i in range(20)]
    Path("train.txt").write_text("\n".join(lines))
    data = TextDataModule("train.txt", hold_out=0, length=32)
    for share in copying.TextCorpus(lines).copied_share, copy_finder(data, data.rows("train").digest):
        assert share([lines[3], f"{lines[9]}\n", f"{lines[7]}\n{lines[2]}"]) == 1
        assert share(["A man", "", "A man with 77 dogs.", f"{lines[7]}\nA cat."]) == 0


def test_short_samples_are_copies_if_they_are_whole_tokenised_rows():
    data = TextDataModule([{"input_ids": [71, 1782, 1]}, {"input_ids": [37, 1712, 1]}], hold_out=0, length=8)
    texts = data.tokenizer.decode([[71, 1782], [71, 1712]])
    assert copy_finder(data, data.rows("train").digest)(texts) == 0.5


def test_score_holds_any_systems_samples_against_real_text(files, capsys):
    stories = [example.target for example in Stories(150).examples()]
    for name, part in ("real", stories[:50]), ("new", stories[50:100]), ("train", stories[100:]):
        Path(f"{name}.txt").write_text("\n".join(part))
    for name, found in ("new", []), ("train", ["copied"]):
        elf("score", f"{name}.txt", "--real", "real.txt", "--train", "train.txt", "--judge", files / "judge")
        figures = json.loads(capsys.readouterr().out)
        assert (figures["marks"], figures["collapsed"]) == (found, bool(found)) and figures["mauve"] > 0.5
        assert "tokens:512|samples:50|real:50" in figures["mauve_signature"]


def test_a_run_is_held_against_its_own_held_out_and_training_text(jobs, monkeypatch):
    experiment = ["--config", "quickstart", "--config", "baselines/ar", "--config", "smoke", "--data.stories", 1000]
    experiment += ["--evaluation.sweep", "{}"]
    judge = ["--evaluation.judge", jobs["text"][-1], "--evaluation.num_samples", 32]
    copies, stream = [example.target for example in Stories(32).examples()], Pipeline.stream

    def copying_stream(*arguments, **options):
        for batch in stream(*arguments, **options):
            yield [replace(sample, text=copies[sample.index]) for sample in batch]

    monkeypatch.setattr(Pipeline, "stream", copying_stream)
    found = Report.load(fit("run", *experiment, *judge))
    (point,) = found.points
    assert (point.figures["copied"], found.real["copied"], point.marks, found.best()) == (1, 0, ["copied"], None)
    assert point.figures["mauve"] > 0.5 and point.figures["self_bleu"] == pytest.approx(found.real["self_bleu"], abs=5)
    assert len(records("run/samples/step-00000004/real.jsonl")) == 32


def test_text_without_a_judge_gets_the_figures_that_need_none(jobs):
    run = fit("run", *jobs["text"], "--config", "baselines/ar", "--evaluation.judge", "null")
    assert {"self_bleu", "copied", "word_entropy"} <= set(names := Report.load(run).figure_names)
    assert "gen_ppl" not in names and (run / "frontier.png").exists()
