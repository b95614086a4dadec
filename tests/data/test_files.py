"""Files as people save them."""

import csv
import io
import json
from pathlib import Path

import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from elf_lightning import ElfError, limits
from elf_lightning.data import lines
from elf_lightning.data.modules import PairDataModule
from elf_lightning.data.sources import open_source
from tests.running import NO_SAMPLES, assert_same_run, fit

PAIRS = [
    ("NA", "null"),
    ("007", "2.50"),
    ("Grüße, Welt; ja", 'He said "hi", twice'),
    ("eins zwei", "one two"),
    ("=1+1", "True"),
]


def delimited(rows=PAIRS, header=("source", "target"), **options):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | options).writerows([header, *rows])
    return text.getvalue()


JSON_LINES = "".join(json.dumps({"source": s, "target": t}) + "\n" for s, t in PAIRS)
FORMS = {
    "clean.csv": delimited(),
    "bom.csv": "\ufeff" + delimited(),
    "crlf.csv": delimited(lineterminator="\r\n"),
    "cr.csv": delimited(lineterminator="\r"),
    "semicolons.csv": delimited(delimiter=";"),
    "all_quoted.csv": delimited(quoting=csv.QUOTE_ALL),
    "quoted_newlines.csv": delimited().replace("eins zwei", '"eins\nzwei"'),
    "blank_rows.csv": "\n" + delimited().replace("\n", "\n\n,\n"),
    "title.csv": "My pairs, exported today\n\n" + delimited(),
    "excel_hint.csv": "sep=;\n" + delimited(delimiter=";"),
    "header_case.CSV": delimited(header=(" Source", "TARGET ")),
    "more_columns.csv": delimited([(i, t, s, "") for i, (s, t) in enumerate(PAIRS)], ("", "target", "source", "")),
    "joined.csv": delimited(PAIRS[:2]) + delimited(PAIRS[2:]),
    "no_last_newline.csv": delimited().rstrip(),
    "spreadsheet.tsv": delimited(delimiter="\t"),
    "script.tsv": "".join(f"{s}\t{t}\n" for s, t in [("source", "target"), *PAIRS]),
    "excel_tabs.txt": delimited(delimiter="\t", lineterminator="\r\n"),
    "clean.jsonl": JSON_LINES,
    "windows.jsonl": "\ufeff" + JSON_LINES.replace("\n", "\r\n\r\n"),
    "key_case.jsonl": JSON_LINES.replace('"source"', '"Source"'),
    "numbers.jsonl": JSON_LINES.replace('"2.50"', "2.50"),
}


def write(name, content):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def read(name, columns=("source", "target"), targets=None, split="train"):
    return [(" ".join(e.source.split()), e.target) for e in open_source(name, split, columns, targets).examples()]


def documents(name):
    return [text.strip() for _, text in read(name, ["text"]) if text.strip()]


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_pairs_and_rows(name):
    assert read(write(name, FORMS[name])) == PAIRS
    clean = write("pairs.jsonl", JSON_LINES)
    assert PairDataModule(name).rows("train").digest == PairDataModule(clean).rows("train").digest


def test_a_spreadsheets_file_trains_the_same_weights():
    messy = "\ufeffMy pairs\r\n\r\n" + delimited(header=("Source", "Target"), delimiter=";", lineterminator="\r\n\r\n")
    job = ["--config", "pairs", "--config", "smoke", "--data.batch_size", 4, *NO_SAMPLES, "--data.train"]
    assert_same_run(fit("a", *job, write("messy.csv", messy)), fit("b", *job, write("clean.jsonl", JSON_LINES)))


def test_parquet_with_a_nested_column():
    parquet.write_table(pyarrow.Table.from_pylist([{"pair": {"de": s, "en": t}} for s, t in PAIRS]), "pairs.parquet")
    assert read("pairs.parquet", ["pair.de", "pair.en"]) == PAIRS


def test_parallel_files_skip_lines_that_are_blank_in_both():
    sources, targets = ("\r\n\r\n".join(side) for side in zip(*PAIRS, strict=True))
    assert read(write("a.de", "\ufeff" + sources), targets=write("a.en", targets + "\n\n")) == PAIRS


def test_a_scripts_tsv_keeps_its_quotation_marks():
    assert read(write("a.tsv", 'source\ttarget\n"Ja", sagte er.\t"Yes\nb\tc\n')) == [
        ('"Ja", sagte er.', '"Yes'),
        ("b", "c"),
    ]


CELL = st.text('ab,;"\t\n é', min_size=1, max_size=8).map(lambda text: f"x{text}y")


@given(st.lists(st.tuples(CELL, CELL), min_size=1, max_size=4), st.sampled_from(",;"))
def test_whatever_the_csv_module_writes_comes_back(tmp_path_factory, rows, delimiter):
    name = write(str(tmp_path_factory.getbasetemp() / "property.csv"), delimited(rows, delimiter=delimiter))
    assert [example[:2] for example in open_source(name, "train", ["source", "target"]).examples()] == rows


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "source,target\na,b\nc,d,e\n", "a.csv, line 3: this row has 3 cells"),
        ("a.csv", 'source,target\n"a\nb",c\nd\n', "a.csv, line 4: this row has 1 cells"),
        ("a.csv", 'source,target\na,b\n"c,d\ne,f\n', "a.csv, line 3: the quotation marks"),
        ("a.csv", "source,target\na,b\n,d\n", "a.csv, line 3: the source is missing"),
        ("a.csv", "source,target\na, \n", "a.csv, line 2: the target is missing"),
        ("a.csv", "Title\nde;en\na;b\n", "line 2: there is no column 'source'. The columns are: 'de', 'en'"),
        ("a.csv", "source,source,target\na,b,c\n", "'source' appears more than once"),
        ("a.csv", "source,target\nä,b\n".encode("latin-1"), "a.csv, line 2: this is not UTF-8"),
        ("a.csv", "source,target\na,b\n".encode("utf-16"), "a.csv, line 1: this is not UTF-8"),
        ("a.csv", "\n", "a.csv is empty"),
        ("a.tsv", 'source\ttarget\n"a\tb\nc"\td\n', "a.tsv, line 2: a quotation mark opens a cell that spans"),
        ("a.jsonl", '{"source": "a", "target": "b"}\n{"source": "a", "tar', "a.jsonl, line 2: not a whole JSON object"),
        ("a.jsonl", '{"source": "a", "target": null}', "a.jsonl, line 1: the target is missing"),
        ("a.jsonl", '{"source": ["a"], "target": "b"}', "'source' holds a list"),
        ("a.jsonl", '{"source": "\\ud800", "target": "b"}', "surrogate"),
        ("a.jsonl", '{"translation": {"de": "a"}}', "The columns are: 'translation.de'"),
        ("a.jsonl", '[{"source": "a"}]', "a.jsonl, line 1: not a JSON object"),
        ("a.parquet", "text", "cannot be read as a .parquet file"),
    ],
)
def test_a_broken_file_is_refused_with_its_place(name, content, message):
    with pytest.raises(ElfError, match=message):
        read(write(name, content))


@pytest.mark.parametrize(
    ("targets", "message"),
    [("x\ny\n", "a.de has 3 lines, but a.en has 2: line 3"), ("x\n\nz\n", "a.en, line 2: the target is missing")],
)
def test_parallel_files_that_do_not_match_are_refused(targets, message):
    with pytest.raises(ElfError, match=message):
        read(write("a.de", "a\nb\nc\n"), targets=write("a.en", targets))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", lambda: json.dumps({"source": "a" * limits.ROW_CHARACTERS, "target": "b"})),
        ("a.csv", lambda: 'source,target\n"' + ("a" * 999 + "\n") * 8001 + '",b\n'),
    ],
)
def test_a_row_past_the_limit_is_refused(name, content):
    with pytest.raises(ElfError, match=r"line \d: one row may hold at most 8,000,000 characters"):
        read(write(name, content()))


def test_what_a_document_is_in_plain_text():
    assert documents(write("blocks.txt", "\ufeffa\r\nb\r\n\r\nc\r\n")) == ["a\nb", "c"]
    assert documents(write("lines.txt", "\na\nb\n\n")) == ["a", "b"]
    (
        write("folder/1.txt", "a\n\nb"),
        write("folder/2.txt", "c"),
        write("folder/.hidden.txt", "d"),
        write("folder/e.png", b"\xff"),
    )
    assert documents("folder") == ["a\n\nb", "c"]


def test_one_endless_line_is_read_in_parts_that_end_between_words(monkeypatch):
    monkeypatch.setattr(lines, "_PART_CHARACTERS", 16)
    parts = documents(write("a.txt", "seven words " * 20))
    assert max(map(len, parts)) < 32 and " ".join(parts).split() == ["seven", "words"] * 20


def test_a_folder_named_by_splits_keeps_its_validation_file_out_of_training():
    write("set/train.csv", delimited(PAIRS[:3])), write("set/valid.csv", delimited(PAIRS[3:]))
    assert (read("set"), read("set", split="validation")) == (PAIRS[:3], PAIRS[3:])
