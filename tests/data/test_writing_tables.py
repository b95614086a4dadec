"""Tables that we write: no formula, every text comes back, and the input's columns stay."""

import csv
import datetime
import json
from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from elf_lightning import ElfError
from elf_lightning.data.reading.texts import read_texts
from elf_lightning.data.writing_tables import write_table
from tests.running import elf, records

TEXTS = st.lists(
    st.text("'=+-@5a é,;\"\t\n", max_size=6).filter(lambda text: not text.isspace()), min_size=1, max_size=5
)


def cells(name):
    with Path(name).open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file, delimiter="\t" if name.endswith("tsv") else ","))


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.jsonl", "a.parquet"])
@given(texts=TEXTS)
@example(texts=["-5", "'-5", "'Tis", "=1+1", "\t=1", " a ", "a\tb\nc", "", "a\n"])
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
def test_no_output_becomes_a_formula_and_each_comes_back(name, texts):
    write_table(Path(name), [{"id": i, "score": -0.5, "generated": text} for i, text in enumerate(texts)])
    assert read_texts(Path(name), None, "generated") == texts
    if name.endswith("sv"):
        for _, score, cell in cells(name)[1:]:
            assert score == "-0.5" and not cell.lstrip().startswith(tuple("=+-@"))


def test_parquet_takes_what_json_may_hold_and_an_unknown_name_is_refused():
    write_table(Path("a.parquet"), [{"mixed": 1, "empty": {}, "huge": 2**70}, {"mixed": "a", "late": [1]}])
    columns = {"mixed": ["1", "a"], "empty": ["{}", None], "huge": [str(2**70), None], "late": [None, [1]]}
    assert parquet.read_table("a.parquet").to_pydict() == columns
    with pytest.raises(ElfError, match=r"ends in \.csv"):
        write_table(Path("a.xlsx"), [{"a": 1}])


def test_a_spreadsheet_keeps_its_cells_and_is_scored_as_generated(runs, capsys):
    Path("in.csv").write_text("Notes\n\nn;Prompt;n;generated\n-1;-5<end>;007;old\n;;;\n=A1;=1+1<end>;a, b;\n")
    with pytest.warns(UserWarning, match="'generated' is called 'generated_1'"):
        elf("generate", "--weights", runs["text"], "--input", "in.csv", "--output", "out.csv")
    header, first, blank, last = cells("out.csv")
    assert header == ["n", "Prompt", "n_1", "generated_1", "generated"] and blank[:4] == [""] * 4
    assert (first, last) == (["-1", "-5<end>", "007", "old", "'-5"], ["=A1", "=1+1<end>", "a, b", "", "'=1+1"])
    Path("right.txt").write_text(f"-5\n{blank[4]}\n=1+1\n")
    elf("score", "out.csv", "--references", "right.txt")
    assert json.loads(capsys.readouterr().out)["chrf"] == pytest.approx(100)


def test_typed_columns_keep_their_types(runs):
    table = pa.table(
        {"id": pa.array([7, None], pa.int8()), "day": [datetime.date(2026, 1, 2)] * 2, "source": ["ein Hund", "-rot"]}
    )
    parquet.write_table(table, "in.parquet")
    job = ["generate", "--weights", runs["pairs"], "--input"]
    elf(*job, "in.parquet", "--output", "out.parquet", "--num_samples", 2)
    assert parquet.read_table("out.parquet").drop_columns("generated") == table.take([0, 0, 1, 1])
    Path("in.jsonl").write_text('{"id": 7, "x": {"de": "ein Hund", "n": 2.5}}\n{"x": {"de": "rot"}, "note": "=1"}\n')
    for name in "out.jsonl", "out.tsv":
        elf(*job, "in.jsonl", "--source_column", "x.de", "--output", name)
    first, second = records("out.jsonl")
    assert first == records("in.jsonl")[0] | {
        "generated": first["generated"],
        "source": "ein Hund",
        "source_cut": False,
    }
    assert cells("out.tsv")[::2] == [
        ["id", "x", "note", "generated"],
        ["", '{"de": "rot"}', "'=1", second["generated"]],
    ]
