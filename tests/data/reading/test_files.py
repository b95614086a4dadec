"""Files as people save them."""

import bz2
import csv
import gzip
import io
import json
import lzma
from pathlib import Path

import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from elf_lightning import ElfError
from elf_lightning.data.modules import PairDataModule, TextDataModule
from elf_lightning.data.reading import lines
from elf_lightning.runtime import limits
from elf_lightning.runtime.errors import require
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
    "array.json": json.dumps([{"source": s, "target": t} for s, t in PAIRS], indent=1),
    "lists.json": json.dumps(PAIRS),
    "packed.csv.gz": gzip.compress(delimited().encode()),
    "packed.jsonl.bz2": bz2.compress(JSON_LINES.encode()),
    "packed.jsonl.xz": lzma.compress(JSON_LINES.encode()),
    "packed.jsonl.zst": pyarrow.compress(JSON_LINES.encode(), "zstd", asbytes=True),
    "numbers.jsonl": JSON_LINES.replace('"2.50"', "2.50"),
}


def write(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def read(name, columns=("source", "target"), targets=None, split="train"):
    """The pairs, or the first flaw as an error."""
    settings = {split: name, f"{split}_targets": targets, "source_column": columns[0], "target_column": columns[1]}
    examples = list(PairDataModule(**settings).source(split).examples())
    for example in examples:
        require(not example.flaw, example.flaw)
    return [(" ".join(e.source.split()), e.target) for e in examples if e.target]


def documents(name, split="train", **settings):
    return [example.target for example in TextDataModule(**{split: name}, **settings).source(split).examples()]


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_pairs_and_rows(name):
    assert read(write(name, FORMS[name])) == PAIRS
    clean = write("pairs.jsonl", JSON_LINES)
    digests = {PairDataModule(file).rows("train").digest for file in (name, clean)}
    assert len(digests) == (2 if name == "quoted_newlines.csv" else 1)  # its line break is kept


def test_a_spreadsheets_file_trains_the_same_weights():
    messy = "\ufeffMy pairs\r\n\r\n" + delimited(header=("Source", "Target"), delimiter=";", lineterminator="\r\n\r\n")
    job = ["--config", "pairs", "--config", "baselines/ar", "--config", "smoke", *NO_SAMPLES]
    job += ["--data.batch_size", 4, "--data.train"]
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
    assert [example[:2] for example in PairDataModule(name).source("train").examples()] == rows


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
        ("a.json", '[{"source": "a", "target": "b"},\n{"sou', "a.json, line 2: not a whole JSON array"),
        ("a.json", '["a"]', "a.json, item 1: expected source and target"),
        ("a.csv.gz", gzip.compress(delimited().encode())[:-20], "a.csv.gz cannot be read as a .gz file"),
        ("a.tsv", "Satz\tSentence\n", "has no header, .* --data.source_column 1 --data.target_column 2"),
        ("a.csv", "source,target\na,b\n".encode("utf-16-le"), "a.csv, line 1: this is not UTF-8"),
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


@pytest.mark.parametrize("delimiter", "\t,;")
@pytest.mark.parametrize("name", ["a.csv", "a.tsv"])
def test_columns_are_given_by_number_in_a_file_without_a_header(name, delimiter):
    rows = [("Ja, gut", "Yes; fine"), ("1", "2"), *PAIRS]
    assert read(write(name, delimited(rows[1:], rows[0], delimiter=delimiter)), [1, 2]) == rows


def test_a_header_of_numbers_is_still_a_header():
    assert read(write("pandas.csv", delimited(header=(0, 1))), ["0", "1"]) == PAIRS


def test_only_a_line_feed_ends_a_line_of_parallel_files():
    pairs = read(write("a.de", "eins\rund\nzwei\ndrei\n"), targets=write("a.en", "one\ntwo\nthree\rtoo\n"))
    assert pairs == [("eins und", "one"), ("zwei", "two"), ("drei", "three\rtoo")]


def test_a_stated_column_is_used_or_refused():
    assert documents(write("table.txt", "id\tbody\n1\ta b\n"), text_column="body") == ["a b"]
    with pytest.raises(ElfError, match="has no column 'body'"):
        documents(write("plain.txt", "a b\n"), text_column="body")
    write("mixed/a.txt", "plain"), write("mixed/b.jsonl", '{"body": "c"}')
    assert documents("mixed", text_column="body") == ["plain", "c"]
    assert documents("plain.txt", "validation", text_column="body") == ["a b"]


def test_a_folder_gives_all_its_text_and_names_what_it_skips():
    for name in "notes/a.md", "notes/b.rst", "elsewhere/c.txt", "notes/sub/README.md", "notes/README.md", "notes/x.pdf":
        write(name, name)
    write("notes/d.txt.gz", gzip.compress(b"packed")), write("notes/.git/e.txt", "hidden")
    for link, target in {"linked": "../elsewhere", "loop": ".", "twice.md": "a.md", "lost.txt": "gone"}.items():
        Path("notes", link).symlink_to(target)
    assert documents("notes") == ["notes/a.md", "notes/b.rst", "packed", "elsewhere/c.txt", "notes/sub/README.md"]
    skipped = "Skipped in notes: .git, README.md, loop, lost.txt, twice.md, x.pdf."
    assert TextDataModule("notes").source("train").notes == [skipped]


def test_a_glob_gives_what_it_matches():
    for name in "code/a.py", "code/deep/b.py", "code/c.txt", "odd[1].txt":
        write(name, name)
    assert documents("code/**/*.py") == ["code/a.py", "code/deep/b.py"]
    assert documents("code/**") == ["code/a.py", "code/c.txt", "code/deep/b.py"]
    assert documents("odd[1].txt") == ["odd[1].txt"]
    with pytest.raises(ElfError, match=r"No file matches code/\*\.md"):
        documents("code/*.md")


def test_a_sets_metadata_is_not_its_data():
    write("set/dataset_infos.json", '{\n"default": {}\n}'), write("set/README.md", "About")
    parquet.write_table(pyarrow.Table.from_pylist([{"source": s, "target": t} for s, t in PAIRS]), "set/a.parquet")
    assert read("set") == PAIRS


@pytest.mark.parametrize("pattern", ["set/my.{}.txt", "set/wiki_{}_01.txt", "set/{}/part.txt", "set/{}.txt"])
def test_each_split_gets_the_files_that_are_named_after_it(pattern):
    for word in "train", "dev", "test":
        write(pattern.format(word), word)
    assert [documents("set", split) for split in ("train", "validation", "test")] == [["train"], ["dev"], ["test"]]


def test_a_folders_own_validation_and_test_files_are_used():
    for name, rows in {"train": PAIRS[:3], "valid": PAIRS[3:4], "test": PAIRS[4:]}.items():
        write(f"set/{name}.csv", delimited(rows))
    data = PairDataModule("set")
    assert len(data.rows("train")) == 3
    assert [data.rows(split).texts() for split in ("validation", "test")] == [[list(pair)] for pair in PAIRS[3:]]
    write("set/all.csv", delimited())
    with pytest.raises(ElfError, match=r"set/all\.csv belongs to none"):
        read("set")


def test_a_word_in_a_few_names_makes_no_splits():
    names = ["a", "b", "blood_test", "c", "train_journey"]
    for name in names:
        write(f"notes/{name}.md", name)
    assert documents("notes") == names and TextDataModule("notes").source("test") is None
