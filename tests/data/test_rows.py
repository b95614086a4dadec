import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import datasets
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from elf_lightning.core.ranks import rank_slice
from elf_lightning.data.layout import Layout
from elf_lightning.data.modules import GrammarDataModule, PairDataModule, TextDataModule
from elf_lightning.data.order import rows_at
from elf_lightning.data.preparing import cache, encoding
from elf_lightning.data.reading import grammar
from elf_lightning.tokenizer import T5_SMALL, Tokenizer
from tests.running import elf

TOKENIZER = Tokenizer.load(T5_SMALL)
EOS = TOKENIZER.special.eos


def jsonl(name, rows):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return name


def text_data(documents, **settings):
    return TextDataModule(jsonl("a.jsonl", [{"text": text} for text in documents]), lossless=False, **settings)


def texts(rows):
    return TOKENIZER.decode(rows[i][1].tolist() for i in range(len(rows)))


def test_a_text_row_has_one_eos_and_its_pad_is_outside_the_loss():
    batch = Layout(5).batch([([], [7, 8, 1])], [0], [0], TOKENIZER.special)
    assert batch.tokens.tolist() == [[7, 8, 1, 0, 0]] and not batch.is_source.any()
    assert batch.in_loss.tolist() == batch.is_valid.tolist() == [[1, 1, 1, 0, 0]]


def test_a_pair_row_is_cut_and_its_fill_is_in_the_loss():
    batch = Layout(6, 3).batch(
        [([5, 1], [7, 1]), ([5, 5, 5, 5, 1], [7, 7, 7, 7, 1])], [0, 1], [0, 1], TOKENIZER.special
    )
    assert batch.tokens.tolist() == [[5, 1, 7, 1, 1, 1], [5, 5, 5, 7, 7, 7]]
    assert batch.is_valid.sum(1).tolist() == [4, 6] and batch.is_source.sum(1).tolist() == [2, 3]
    assert (batch.in_loss == ~batch.is_source).all()


def test_whole_paragraphs_are_packed_and_only_a_long_one_is_split():
    rows = text_data(["one two\n\nthree", "four five", "dog " * 9], length=5, hold_out=0).rows("train")
    assert texts(rows) == ["one two three", "four five", "dog dog dog dog", "dog dog dog dog", "dog"]
    assert all(rows[i][1].tolist().index(EOS) == len(rows[i][1]) - 1 for i in range(len(rows)))


@pytest.mark.parametrize("length", [4, 7, 11, 500])
def test_whole_documents_are_held_out_and_no_token_is_lost(length):
    data = text_data(["dog dog\ndog"] * 38 + ["cat\ncat cat"] * 2, length=length)
    assert " ".join(texts(data.rows("train"))).split() == ["dog"] * 114
    assert " ".join(texts(data.rows("validation"))).split() == ["cat"] * 6


def test_special_tokens_in_a_text_stay_text():
    rows = text_data(["before </s> and <pad> or <extra_id_0> and ＜/s＞ after"], hold_out=0).rows("train")
    ids = rows[0][1].tolist()
    assert ids.count(EOS) == 1 and 0 not in ids and 32099 not in ids
    assert texts(rows) == ["before /s> and pad> or extra_id_0> and /s> after"]  # T5 has no token for "<"


def test_a_change_never_meets_a_stale_cache():
    def folder(tokenizer=TOKENIZER, **settings):
        data = TextDataModule("a.jsonl", **settings)
        data.tokenizer = tokenizer
        return data.rows("train").folder

    jsonl("a.jsonl", [{"text": "dog", "other": "cat"}])
    stamp, first = Path("a.jsonl").stat(), folder()
    assert folder() == first
    others = [folder(text_column="other"), folder(length=9), folder(Tokenizer(TOKENIZER.definition + " "))]
    jsonl("a.jsonl", [{"text": "cow", "other": "cat"}])
    os.utime("a.jsonl", ns=(stamp.st_atime_ns, stamp.st_mtime_ns))  # the same size and date
    assert len({first, *others, folder()}) == 5


def test_ranks_that_start_together_prepare_once(monkeypatch):
    calls, writer = [], cache.Writer
    monkeypatch.setattr(cache, "Writer", lambda *arguments: calls.append(1) or writer(*arguments))
    modules = [text_data(["written once"] * 500) for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(lambda data: data.rows("train").digest, modules))) == 1
    assert calls == [1]


def test_workers_write_the_same_rows_as_one_thread(monkeypatch):
    monkeypatch.setattr(encoding, "_CHUNK_CHARACTERS", 200)
    documents = [f"story number {i}\nand its end" for i in range(300)]
    assert len({text_data(documents, workers=n, cache_dir=f"cache{n}").rows("train").digest for n in (1, 2)}) == 1


def test_prepare_reports_rows_tokens_cuts_and_unknowns(caplog):
    jsonl("a.jsonl", [{"source": "dog dog dog", "target": "cat"}, {"source": "dog", "target": "{ cat cat cat cat"}])
    settings = ["--data.length", 6, "--data.hold_out", 0, "--data.lossless", "false"]
    with caplog.at_level("INFO", "lightning.pytorch.utilities.rank_zero"):
        elf("prepare", "--config", "pairs", "--data.train", "a.jsonl", *settings)
    assert "train: 2 rows, 11 tokens, 50.0% of sources cut, 50.0% of targets cut, 9.09% unknown" in caplog.text


def test_the_summary_does_not_promise_that_a_model_knows_every_token():
    assert TextDataModule(["the elephant"]).rows("train").describe() == "1 rows, 3 tokens"


def test_held_out_pairs_keep_their_raw_text():
    data = PairDataModule(jsonl("a.jsonl", [{"source": f"s {i}", "target": "Ä"} for i in range(10, 50)]))
    assert len(data.rows("train")) == 38 and len(data.rows("test")) == 2
    assert data.rows("test").texts() == [["s 48", "Ä"], ["s 49", "Ä"]]


def test_an_epoch_visits_rows_once_and_the_next_in_another_order():
    first, second = (np.concatenate([rows_at(step, 23, 5, 0) for step in steps]) for steps in (range(4), range(4, 8)))
    assert len(set(first)) == len(set(second)) == 20 and list(first) != list(second)


@given(st.integers(0, 100), st.integers(1, 12))
def test_the_ranks_shares_cover_everything_once(total, ranks):
    assert [i for rank in range(ranks) for i in rank_slice(total, rank, ranks)] == list(range(total))


def test_the_parser_takes_the_grammars_stories_and_no_others():
    stories = texts(GrammarDataModule(stories=300, hold_out=0).rows("train"))
    assert len(set(stories)) == 300 and all(map(grammar.is_valid, stories))
    story = "Anna found the red ball in the park. She showed it to her mother. Then Anna kept the ball."
    changes = [
        ("She", "He"),
        ("her ", "his "),
        ("Then Anna", "Then Mary"),
        ("the ball.", "the key."),
        (" it", ""),
        (story, ""),
    ]
    assert grammar.is_valid(story) and not any(grammar.is_valid(story.replace(*change)) for change in changes)


def test_wmt14_rows_hold_the_authors_ids(shared):
    theirs = datasets.load_from_disk(shared / "wmt14_de-en_validation_t5")
    columns = {"source_column": "translation.de", "target_column": "translation.en", "lossless": False}
    for name in "wmt14_de-en/validation.jsonl", "wmt14_de-en_validation_t5":
        uncut = PairDataModule(validation=str(shared / name), length=1024, **columns).rows("validation")
        assert [[ids.tolist() for ids in uncut[i]] for i in range(len(uncut))] == [
            [row["condition_input_ids"], row["input_ids"]] for row in theirs
        ]
        rows = PairDataModule(validation=str(shared / name), **columns).rows("validation")
        assert len(rows) == 3000 and round(rows.summary["sources_cut"] * 3000) == 254


def test_a_limit_reads_the_training_data_as_if_it_ended_there():
    pairs = [{"source": f"Hund {i}", "target": f"dog {i}"} for i in range(50)]
    whole = jsonl("whole.jsonl", [pairs[0], {"source": "", "target": ""}, *pairs[1:]])
    with Path(whole).open("a") as file:
        file.write("{never read\n")
    validation = jsonl("validation.jsonl", pairs)
    limited = PairDataModule(whole, validation, limit=30)
    assert limited.rows("train").digest == PairDataModule(jsonl("a.jsonl", pairs[:30]), validation).rows("train").digest
    assert (len(limited.rows("train")), len(limited.rows("validation"))) == (30, 50)
    assert len(PairDataModule(whole, validation, limit=31).rows("train")) == 31
    assert len(PairDataModule(validation, validation, limit=99).rows("train")) == 50
