"""The files that `elf generate` and `elf score` read and write."""

import gzip
import json
import os
from pathlib import Path

import pytest

from elf_lightning import ElfError, Pipeline
from elf_lightning.data.layout import Layout
from elf_lightning.data.reading.texts import one_line, read_texts
from elf_lightning.data.writing_tables import writes_table
from tests.running import elf

NESTED = '{"translation": {"en": "one"}}\n{"translation": {"en": "two"}}\n'


def read(name, content, column=None):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_texts(Path(name), column, "source")


@pytest.mark.parametrize(
    ("name", "content", "column", "texts"),
    [
        ("cr.de", "eins\rund\r\n\n  drei\u2028\x0cx\n", None, ["eins\rund", "", "  drei\u2028\x0cx"]),
        ("old_mac.de", "eins\rzwei\r", None, ["eins", "zwei"]),
        ("blank_cell.csv", 'source\nEins\n""\nDrei\n\nFünf\n', None, ["Eins", "", "Drei", "", "Fünf"]),
        ("blank_end.csv", 'source\nEins\n""\n\n\n', None, ["Eins", ""]),
        ("blank_row.csv", "id,source\n1,Eins\n,\n\n3,Drei\n", None, ["Eins", "", "Drei"]),
        ("excel.csv", 'source\r\nJa, gut\r\n"a; ""b"""\r\n', None, ["Ja, gut", 'a; "b"']),
        ("headerless.tsv", "a, b\tc\nd\te\n", "2", ["c", "e"]),
        ("blank.jsonl", '{"source": " a\\n"}\n{"source": null}\n', None, [" a\n", ""]),
        ("a.jsonl.gz", gzip.compress(NESTED.encode()), "translation.en", ["one", "two"]),
        ("array.json", '["a", "b"]', None, ["a", "b"]),
        ("stated.txt", NESTED, "translation.en", ["one", "two"]),
        ("json_lines.en", '{"id": 0, "source": "a"}\n', None, ["a"]),
        ("texts_that_are_json.en", NESTED, None, NESTED.splitlines()),
    ],
)
def test_each_row_gives_one_text(name, content, column, texts):
    assert read(name, content, column) == texts


def test_a_stated_column_is_used_or_refused_also_in_a_pipe():
    def piped(content, column):
        reading, writing = os.pipe()
        os.write(writing, content.encode()), os.close(writing)
        with open(reading):  # noqa: PTH123
            return read_texts(Path(f"/dev/fd/{reading}"), column, "target")

    assert piped(NESTED, "translation.en") == piped("one\ntwo\n", None) == piped("a,b\n1,one\n2,two\n", "b")
    for content, column in (NESTED, None), ("one\ntwo\n", "en"):
        with pytest.raises(ElfError, match=r"^/dev/fd/\d+, line 1: there is no column"):
            piped(content, column)


def test_what_generate_writes_is_what_score_reads(runs, capsys, monkeypatch):
    pipeline = Pipeline.from_pretrained(runs["pairs"])
    monkeypatch.setattr(Pipeline, "from_pretrained", lambda *_, **__: pipeline)  # loaded once
    job = ["generate", "--weights", runs["pairs"], "--source", "ein Hund", "--source", "Katze sieht Baum"]
    elf(*job)
    Path("printed.txt").write_text(capsys.readouterr().out)
    for name in "hyp.en", "hyp", "hyp.txt", "hyp.jsonl", "hyp.JSON", "hyp.csv", "hyp.parquet":
        elf(*job, "--output", name)
        elf("score", name, "--references", "printed.txt")
        assert json.loads(capsys.readouterr().out)["chrf"] == pytest.approx(100), name
        assert Path(name).read_bytes().startswith(b'{"id"') == ("json" in name.lower())


@pytest.mark.parametrize("name", ["a.csv.gz", "a.jsonl.gz", "a.txt.zst"])
def test_no_output_is_written_under_a_name_that_would_be_misread(name):
    with pytest.raises(ElfError, match="Cannot write"):
        writes_table(Path(name))


def test_plain_output_keeps_one_line_for_each_text():
    assert one_line("a\n\nb\r\n  c\u2028d\n") == "a b   c d"


def test_an_output_may_use_all_that_its_source_leaves_except_in_the_papers_protocol():
    assert Layout(8, 4).output(list(range(8)), 2) == [2, 3, 4, 5, 6, 7]
    assert Layout(8, 4, paper_outputs=True).output(list(range(8)), 2) == [2, 3, 4, 5]
