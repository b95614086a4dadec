"""Instructions and conversations, as people publish them."""

import json
from pathlib import Path

import pyarrow
import pytest
from pyarrow import parquet

from elf_lightning import ElfError, InstructionDataModule
from elf_lightning.data.reading.conversations import Conversation
from elf_lightning.data.template import SourceTemplate
from elf_lightning.tokenizer import Tokenizer

ROLES = {"s": "system", "u": "user", "a": "assistant"}


def chat(*said):
    """From texts such as "u:Hello"."""
    return [{"role": ROLES[text[0]], "content": text[2:]} for text in said]


def pairs(data, **settings):
    return InstructionDataModule(test=data, **settings).rows("test").texts()


def write(name, records):
    Path(name).write_text("".join(json.dumps(record) + "\n" for record in records))
    return name


def test_alpaca_reads_the_same_from_any_table():
    records = [
        {"instruction": "Add {0}.", "input": "2, 3", "output": "5"},
        {"instruction": "Greet.", "input": "", "output": "Hello"},
    ]
    Path("a.json").write_text(json.dumps(records, indent=2))
    parquet.write_table(pyarrow.Table.from_pylist(records), "a.parquet")
    header = '\ufeff"Output";Input;Instruction\n'
    Path("joined.csv").write_text(f"{header}5;2, 3;Add {{0}}.\n{header}Hello;;Greet.\n")
    for data in records, "a.json", "a.parquet", "joined.csv", write("a.jsonl", records):
        assert pairs(data) == [["User: Add {0}.\n\n2, 3\nAssistant:", "5"], ["User: Greet.\nAssistant:", "Hello"]]
    assert pairs(records, template="{input} | {instruction}")[0] == ["2, 3 | Add {0}.", "5"]


def test_each_answer_of_a_conversation_is_a_row_and_only_answers_are_in_the_loss():
    messages = chat("s:Be brief.", "u:One?", "a:1", "u:Two?", "a:2", "u:Unanswered?")
    names = {"system": "system", "user": "human", "assistant": "gpt"}
    shared = [{"from": names[m["role"]], "value": m["content"]} for m in messages]
    in_parts = [m | {"content": [{"type": "text", "text": m["content"]}]} for m in messages[1:]]
    first = "Be brief.\nUser: One?\nAssistant:"
    for record in {"messages": messages}, {"conversations": shared}, {"system": "Be brief.", "messages": in_parts}:
        assert pairs(write("chat.jsonl", [record])) == [[first, "1"], [f"{first} 1\nUser: Two?\nAssistant:", "2"]]
    data = InstructionDataModule(test="chat.jsonl", length=64)
    batch = data.rows("test").batch([0, 1])
    assert data.tokenizer.decode(row[used].tolist() for row, used in zip(batch.tokens, batch.in_loss, strict=True)) == [
        "1",
        "2",
    ]
    assert pairs([{"messages": chat("a:Hi!", "u:A", "u:B", "a:C")}], template="Q: {q} A:") == [
        ["Hi!\nQ: A\n\nB A:", "C"]
    ]


def test_a_template_only_fills_in_columns():
    record = {"q": "{a} {q.__class__} \\n", "a": "yes", "more": {"b": 7}}
    assert pairs([record], template=r"{{{Q}}}\n{more.b}\\n", target_column="a") == [
        ["{{a} {q.__class__} \\n}\n7\\n", "yes"]
    ]
    Path("q.txt").write_text("Why?\n"), Path("a.txt").write_text("So.\n")
    assert pairs("q.txt", test_targets="a.txt", template="Q: {q}") == [["Q: Why?", "So."]]
    for template, cause in {
        "{q.__class__}": "no column 'q.__class__'",
        "{q": "without a partner",
        "nothing": "names no column",
        "{q} {a}": "the answer's column",
    }.items():
        with pytest.raises(ElfError, match=cause):
            pairs([record], template=template, target_column="a")


@pytest.mark.parametrize(
    ("messages", "cause"),
    [
        ([*chat("u:Q"), {"role": "wizard", "content": "A"}], "the role 'wizard' is unknown"),
        (chat("s:S", "u:Q"), "no answer"),
        (chat("u:Q", "a: "), "no answer"),
        (chat("a:A"), "no answer"),
        ("Q", "a list of messages"),
        ([{"role": "user"}], "needs 'role' and 'content'"),
        ([{"role": "user", "content": [{"type": "image"}]}], "other than text"),
    ],
)
def test_a_bad_conversation_is_named_by_its_line(messages, cause):
    good = [{"messages": chat("u:Q", "a:A")}] * 50
    with pytest.raises(ElfError, match=f"chat.jsonl, line 3: .*{cause}"):
        pairs(write("chat.jsonl", [*good[:2], {"messages": messages}, *good]))


@pytest.mark.parametrize("name", ["google-t5/t5-small", "openai-community/gpt2"])
def test_an_overlong_conversation_loses_its_oldest_turns_and_then_its_system_message(name):
    tokenizer, said = Tokenizer.load(name).lossless(), [f"{role}:Turn {i}" for i in range(5) for role in "ua"]
    conversation = Conversation.of(chat("s:Be brief.", *said), "", SourceTemplate("Q: {q}\nA:").question, "")
    turns = [f"Q: Turn {i}\nA: Turn {i}\n" for i in range(4)]
    choices = [*("Be brief.\n" + "".join(turns[first:]) for first in range(5)), ""]
    choices = [f"{context}Q: Turn 4\nA:" for context in choices]
    for limit in range(1, 70):
        longest = next((text for text in choices if len(tokenizer.encode([text])[0]) < limit), choices[-1])
        assert list(conversation.sources([4], tokenizer, limit)) == [(longest, longest != choices[0])]


def test_the_summary_counts_the_sources_that_lost_turns():
    data = InstructionDataModule(test=[{"messages": chat(*["u:Q", "a:A"] * 5)}], length=40)
    assert "oldest turns: 3." in data.rows("test").remarks()[0] and "0.0% of sources" in data.rows("test").describe()
