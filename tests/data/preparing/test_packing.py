"""Where rows end, what is held out, and what is left out."""

import json
import multiprocessing
import textwrap
from pathlib import Path

import datasets
import pytest
from hypothesis import given
from hypothesis import strategies as st

from elf_lightning import ElfError
from elf_lightning.data.modules import PairDataModule, TextDataModule
from elf_lightning.data.preparing import encoding
from elf_lightning.tokenizer import Tokenizer
from tests.running import elf, records

SENTENCES = [f"The fox sees the {animal} near the old barn." for animal in ("cat", "dog", "cow", "bird")]
PAIRS = [(f"Satz {i}", f"sentence {i}") for i in range(60)]


def write(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text)
    return name


def jsonl(rows):
    return write("a.jsonl", "".join(json.dumps(row) + "\n" for row in rows))


def ids(rows):
    return [[side.tolist() for side in rows[i]] for i in range(len(rows))]


def texts(data, split="train"):
    return data.tokenizer.decode(target for _, target in ids(data.rows(split)))


def end_to_end(data):
    return data.tokenizer.decode([[token for _, target in ids(data.rows("train")) for token in target[:-1]]])[0]


def test_rows_of_wrapped_prose_end_at_paragraphs_and_keep_it_as_written():
    paragraph = textwrap.fill(" ".join(SENTENCES), 50)
    data = TextDataModule(write("a.txt", "\n\n".join([paragraph] * 5) + "\n"), length=64, hold_out=0)
    assert texts(data) == [paragraph] * 5


def test_the_breaks_between_paragraphs_and_documents_are_kept():
    text = "def f():\n    return {'a': 1}  \n\n\n  Öl\n \nend"
    assert texts(TextDataModule(write("a.txt", text), hold_out=0)) == [text]
    assert texts(TextDataModule(write("lines.txt", "a\nb\n"), hold_out=0)) == ["a\nb"]
    assert texts(TextDataModule([" a", "b\n", "c\n\n\n", "d"], hold_out=0)) == [" a\n\nb\n\nc\n\n\nd"]


@pytest.mark.parametrize("lossless", [True, False])
@pytest.mark.parametrize(
    ("text", "rows"),
    [
        (
            "The dog and the\ncat run. Mr. Smith and the\nman run.",
            ["The dog and the cat run.", "Mr. Smith and the man run."],
        ),
        ("one two three four five six\nseven eight nine ten", ["one two three four five six", "seven eight nine ten"]),
        ("dog " * 8 + "unbelievableness", ["dog " * 7 + "dog", "unbelievableness"]),
    ],
)
def test_a_long_paragraph_is_cut_at_its_best_break(text, rows, lossless):
    data = TextDataModule([text], length=10, hold_out=0, lossless=lossless)
    assert [" ".join(row.split()) for row in texts(data)] == rows


@pytest.fixture(scope="module", params=["google-t5/t5-small", "openai-community/gpt2"])
def lossless_tokenizer(request):
    return Tokenizer.load(request.param).lossless()


@given(st.text(st.sampled_from([*'Aab .!"\n\n\t\r中。😀▁']), max_size=80).filter(str.strip), st.integers(6, 20))
def test_no_character_is_lost_or_cut_in_two(lossless_tokenizer, text, length):
    data = TextDataModule([text], length=length, hold_out=0)
    data.use_tokenizer(lossless_tokenizer)
    assert end_to_end(data) == text and "\ufffd" not in "".join(texts(data))
    assert all(len(target) <= length for _, target in ids(data.rows("train")))


def test_real_documents_come_back_exactly(shared):
    documents = [record["text"] for record in records(shared / "openwebtext" / "train.jsonl")[::5]]
    data = TextDataModule(jsonl({"text": text} for text in documents), hold_out=0)
    rows = [target[:-1] for _, target in ids(data.rows("train"))]
    row, start = 0, 0  # each document must follow the one before, in the same row or at the start of the next
    for document in documents:
        joined = rows[row]
        while len(text := data.tokenizer.decode([joined])[0]) < start + len(document):
            row += 1
            joined = rows[row] = joined + rows[row]
        assert text[start : start + len(document)] == document
        start += len(document) + 2 - min(2, len(document) - len(document.rstrip("\n")))
        row, start = (row + 1, 0) if start >= len(text) else (row, start)
    assert row == len(rows)


def test_sources_and_references_pass_unharmed():
    pair = [" Äpfel\n{x}\t", "    Привет \n"]
    data = PairDataModule(validation=jsonl([{"source": pair[0], "target": pair[1]}]))
    assert data.rows("validation").texts() == [pair] == [data.tokenizer.decode(ids(data.rows("validation"))[0])]


@pytest.mark.parametrize("length", [32, 1024])
@pytest.mark.parametrize("name", ["one_blank_line.txt", "one_line.txt", "folder"])
def test_at_most_a_twentieth_of_the_tokens_is_held_out(name, length):
    write("one_blank_line.txt", "\n".join([*SENTENCES * 5, "", *SENTENCES * 25]))
    write("one_line.txt", " ".join(SENTENCES * 30))
    write("folder/about.txt", SENTENCES[0]), write("folder/corpus.txt", "\n\n".join(SENTENCES * 30))
    data = TextDataModule(name, length=length)
    held, trained = (data.rows(split).tokens - len(data.rows(split)) for split in ("validation", "train"))
    assert 0.03 < held / (held + trained) <= 0.05
    assert all(text.strip().endswith("barn.") for split in ("train", "validation") for text in texts(data, split))


def test_long_pairs_count_by_their_tokens():
    data = PairDataModule([("a", "dog")] * 90 + [("a", "dog " * 30)] * 10)
    assert len(data.rows("validation")) == 1 and len(PairDataModule(PAIRS[:3]).rows("validation")) == 1


@pytest.mark.parametrize(
    ("flawed", "message"),
    [
        ({"source": "", "target": "b"}, "the source is missing"),
        ({"source": "a", "target": None}, "the target is missing"),
        ({"source": "a\0", "target": "b"}, "this holds a NUL"),
        ({"source": "a"}, "there is no column 'target'"),
    ],
)
def test_a_few_flawed_rows_are_left_out_aloud_and_many_are_refused(flawed, message):
    good = [{"source": source, "target": target} for source, target in PAIRS]
    rows = PairDataModule(jsonl([good[0], *[flawed] * 3, *good[1:]]), hold_out=0).rows("train")
    assert ids(rows) == ids(PairDataModule(PAIRS, hold_out=0).rows("train"))
    assert rows.remarks()[0].startswith(f"Flawed rows left out: 3. The first is a.jsonl, line 2: {message}")
    with pytest.raises(ElfError, match=f"4 of the 64 rows of a.jsonl are flawed.* line 61: {message}"):
        PairDataModule(jsonl([*good, *[flawed] * 4])).rows("train")


def test_a_nul_or_a_blank_row_costs_only_its_document(caplog):
    with caplog.at_level("INFO", "lightning.pytorch.utilities.rank_zero"):
        assert texts(TextDataModule(write("a.txt", "one\ntw\0o\nthree\n"), hold_out=0)) == ["one\nthree"]
        assert texts(TextDataModule(["one", "", " ", None, "two"], hold_out=0)) == ["one\n\ntwo"]
    assert "left out: 1. The first is a.txt, from line 2" in caplog.text and "Blank rows skipped: 3" in caplog.text


def test_a_scored_split_keeps_its_rows_without_a_source():
    rows = PairDataModule(test=[*PAIRS[:2], ("", "rain")]).rows("test")
    assert rows.texts()[2] == ["", "rain"] and "Rows kept without a source: 1" in rows.remarks()[0]


def test_text_comes_before_another_tokenizers_ids():
    assert texts(TextDataModule(jsonl([{"Text": "a dog", "input_ids": [101, 2023]}]))) == ["a dog"]
    with pytest.raises(ElfError, match="The columns are: 'body', 'input_ids'"):
        TextDataModule(jsonl([{"body": "a dog", "input_ids": [101, 2023]}])).rows("train")
    with pytest.raises(ElfError, match="not this tokenizer's"):
        TextDataModule(jsonl([{"input_ids": [101, 2023]}]), tokenizer="openai-community/gpt2").rows("train")


def test_a_tokenised_pair_whose_reference_is_no_text_is_named():
    row = {"condition_input_ids": [5], "input_ids": [6], "target": ["one", "another"]}
    with pytest.raises(ElfError, match="line 1: 'input' and 'target' must hold text"):
        PairDataModule(jsonl([row])).rows("train")


def save_tokenised(name, pairs, end=()):
    encode = PairDataModule().tokenizer.encode
    rows = [{"input": source, "target": target} for source, target in pairs]
    for row, (source, target) in zip(rows, map(encode, pairs), strict=True):
        row |= {"condition_input_ids": [*source, *end], "input_ids": [*target, *end]}
    datasets.Dataset.from_list(rows).save_to_disk(name)
    return name


@pytest.mark.parametrize("tokenizer", ["google-t5/t5-small", "openai-community/gpt2"])
def test_a_tokenised_set_without_eos_gets_the_ids_that_sampling_uses(tokenizer):
    sets = save_tokenised("bare", PAIRS), save_tokenised("ended", PAIRS, [1]), PAIRS
    assert len({PairDataModule(data, tokenizer=tokenizer).rows("train").digest for data in sets}) == 1


def test_a_tokenised_set_with_an_empty_source_is_scored_whole(runs):
    name = save_tokenised("set", [*PAIRS[:4], ("", "dog")], [1])
    elf("test", "--weights", runs["pairs"], "--data.test", name, "--trainer.default_root_dir", "out")
    assert {len(records(file)) for file in Path("out").rglob("steps=*.jsonl")} == {5}


def test_a_list_and_a_dataset_give_the_rows_of_a_file():
    mappings = [{"source": source, "target": target} for source, target in PAIRS]
    forms = PAIRS, mappings, datasets.Dataset.from_list(mappings).with_format("numpy"), Path(jsonl(mappings))
    assert len({PairDataModule(data).rows("train").digest for data in forms}) == 1
    forms = SENTENCES, datasets.Dataset.from_dict({"text": SENTENCES}), jsonl({"text": text} for text in SENTENCES)
    assert len({TextDataModule(data).rows("train").digest for data in forms}) == 1


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([], "is empty"),
        ({"text": ["a"]}, "A dict cannot be"),
        (["a.txt"], "a folder or a glob"),
        ([("a", "b")], "row 1"),
    ],
)
def test_what_is_no_list_of_examples_is_refused(data, message):
    write("a.txt", "text")
    with pytest.raises(ElfError, match=message):
        TextDataModule(data).rows("train")


def test_the_share_of_rows_that_were_trained_on_is_known():
    data = PairDataModule(PAIRS[:40], PAIRS[30:50], PAIRS[50:])
    assert [data.trained_share(split) for split in ("validation", "test")] == [0.5, 0]
    assert PairDataModule(PAIRS).trained_share("validation") == 0
    assert PairDataModule(PAIRS + PAIRS).trained_share("test") == 1
    assert PairDataModule("gone.csv", PAIRS).trained_share("validation") == 0
    # Text is compared by paragraphs, so it does not matter how they fell into rows.
    paragraphs = [f"This is paragraph {i}." for i in range(10, 50)]
    data = TextDataModule(["\n\n".join(paragraphs[:30])], paragraphs[1:30], paragraphs[29:], length=20)
    assert [data.trained_share(split) for split in ("validation", "test")] == [1, 0]


@pytest.mark.parametrize("name", ["tokens.bin", "ends.bin", "parts.bin", "counts.npy", "texts.json", "summary.json"])
def test_a_cache_entry_that_was_cut_short_is_made_again(name):
    file = PairDataModule(PAIRS, cache_dir="cache").rows("train").folder / name
    whole = file.read_bytes()
    file.write_bytes(whole[: len(whole) // 4])
    assert len(PairDataModule(PAIRS, cache_dir="cache").rows("train")) == 58 and file.read_bytes() == whole


def test_tokenising_starts_no_process_that_could_be_left_behind(monkeypatch):
    monkeypatch.setattr(encoding, "_CHUNK_CHARACTERS", 100)
    monkeypatch.delattr(multiprocessing.process.BaseProcess, "start")
    assert len(PairDataModule(PAIRS, workers=2, cache_dir="cache").rows("train")) == 58


def test_a_corpus_of_mostly_bytes_is_pointed_to_a_multilingual_encoder():
    assert "xlm-roberta-base" in TextDataModule(["今天天气很好。"]).rows("train").remarks()[0]
    assert TextDataModule(["Some Öl\nand\na\ndog runs over the hill"]).rows("train").remarks() == []
