import json
import pickle
from functools import cache
from pathlib import Path

import pytest
import tokenizers
from hypothesis import example, given
from hypothesis import strategies as st
from tokenizers import models, normalizers, pre_tokenizers, trainers

from elf_lightning.data.layout import Layout
from elf_lightning.inference.requests import Request, RequestRows
from elf_lightning.runtime.errors import ElfError
from elf_lightning.tokenizer import T5_SMALL, Tokenizer

BERT, GPT2 = "distilbert/distilbert-base-uncased", "distilbert/distilgpt2"
#: A user's own tokenizers, trained here. None has a pad or an EOS.
OWN = {
    "word_level": (models.WordLevel, {"unk_token": "?"}, pre_tokenizers.Whitespace(), trainers.WordLevelTrainer, ["?"]),
    "unigram": (models.Unigram, {}, pre_tokenizers.Metaspace(), trainers.UnigramTrainer, []),
    "bpe": (models.BPE, {}, pre_tokenizers.Metaspace(), trainers.BpeTrainer, []),
    "byte_level": (models.BPE, {}, pre_tokenizers.ByteLevel(), trainers.BpeTrainer, ["dog"]),
}
KINDS = [T5_SMALL, BERT, GPT2, *OWN]
AWKWARD = ["▁", "<0x41>", "</s>", "<pad>", "<unk>", "[SEP]", "<|endoftext|>", "<extra_id_0>", "##s", "Ġ", "\uffff", "?"]
TEXTS = st.lists(st.text() | st.sampled_from([*AWKWARD, " ", "\n", "\r\n", "\t", "\0", "The", "dog", "Öl"])).map(
    "".join
)


@cache
def stock(kind):
    if kind not in OWN:
        return Tokenizer.load(kind)
    model, options, splitter, trainer, specials = OWN[kind]
    own = tokenizers.Tokenizer(model(**options))
    own.normalizer, own.pre_tokenizer = normalizers.Lowercase(), splitter
    own.train_from_iterator(["dog. The dog sees the cat."] * 5, trainer(special_tokens=specials, show_progress=False))
    own.add_tokens(["zebra"])
    return Tokenizer(own.to_str())


@pytest.mark.parametrize("kind", KINDS)
@given(text=TEXTS)
@example(text=" ".join(AWKWARD) + "".join(AWKWARD))
@example(text="  Äpfel und Öl\n\n\tif x: {'a': x < 3}\n  漢字 😀 Привет a\u0301 ﬁ… zebra\n ")
@example(text="\n \n")
def test_any_text_comes_back_exactly(kind, text):
    tokenizer = stock(kind).lossless()
    [ids] = tokenizer.encode([text])
    assert tokenizer.is_lossless and tokenizer.decode([ids]) == [text]
    assert not set(ids) & set(tokenizer.special) and all(token < len(tokenizer) for token in ids)


@pytest.mark.parametrize("kind", [T5_SMALL, GPT2])
@given(first=TEXTS, second=TEXTS)
def test_the_ids_of_lines_and_of_their_parts_can_be_joined(kind, first, second):
    tokenizer = stock(kind).lossless()
    line, start, rest = tokenizer.encode([f"{first}\n", f"{first}.", second])
    [inside] = tokenizer.encode([second], inside=True)
    assert tokenizer.decode([line + rest, start + inside]) == [f"{first}\n{second}", f"{first}.{second}"]


@pytest.mark.parametrize("kind", [T5_SMALL, BERT, GPT2])
def test_a_word_follows_a_text_with_the_spaces_that_were_written(kind):
    for tokenizer in stock(kind), stock(kind).lossless():
        for text, whole in ("", "dog"), ("so", "so dog"), ("so ", "so dog"), ("so.\n", "so.\ndog"):
            assert text + tokenizer.continuation(text, tokenizer.encode([whole])[0][-1:]) == whole
        assert tokenizer.token_texts[tokenizer.encode(["so dog"])[0][-1]] == " dog"


@pytest.mark.parametrize("kind", KINDS)
def test_every_tokenizer_has_three_special_ids_that_no_text_spells(kind):
    tokenizer, lossless = stock(kind), stock(kind).lossless()
    assert len(set(tokenizer.special)) == 3 and max(tokenizer.special) < len(tokenizer)
    assert lossless.special == tokenizer.special and lossless.extends(tokenizer) and lossless.lossless() is lossless
    assert not {token for ids in tokenizer.encode(AWKWARD) for token in ids} & set(tokenizer.special[:2])
    assert len(lossless.pieces) == len(lossless)
    assert pickle.loads(pickle.dumps(lossless)).encode(["Öl"]) == lossless.encode(["Öl"])


@pytest.mark.parametrize("kind, special", [(T5_SMALL, (0, 1, 2)), (BERT, (0, 102, 100)), (GPT2, (50257, 50256, 50258))])
def test_plain_text_keeps_the_ids_that_the_encoder_knows(kind, special):
    text = "the old dog sleeps, and dreams."
    expected = tokenizers.Tokenizer.from_str(stock(kind).definition).encode(text, add_special_tokens=False).ids
    assert stock(kind).special == special
    assert stock(kind).encode([text]) == stock(kind).lossless().encode([text]) == [expected]


def test_a_capital_costs_an_uncased_tokenizer_no_extra_token():
    assert len(stock(BERT).lossless().encode(["Anna saw Tom (twice)."])[0]) <= 8


def test_the_library_alone_runs_the_lossless_definition():
    text, tokenizer = "\n Öl ▁ <0x41>\n\n  {x}\n", stock(T5_SMALL).lossless()
    alone = tokenizers.Tokenizer.from_str(tokenizer.definition)
    ids = alone.encode(text, add_special_tokens=False).ids
    assert [ids] == tokenizer.encode([text]) and alone.decode(ids) == text
    assert len(tokenizer) == 32100 + 256


def test_a_cut_through_a_character_loses_only_that_one():
    tokenizer = stock(T5_SMALL).lossless()
    [ids] = tokenizer.encode(["漢字"])
    assert tokenizer.decode([ids[:-1]]) == ["漢\ufffd"] and set(ids[1:]) <= set(tokenizer.byte_ids)
    assert [tokenizer.starts_character(token) for token in ids] == [True, True, False, False, True, False, False]


def test_a_stock_tokenizer_says_what_it_cannot_read():
    texts = ["Äpfel und Öl", "{x}\nüber"]
    assert stock(T5_SMALL).unreadable(texts) == "\n{}ÄÖ" and stock(T5_SMALL).lossless().unreadable(texts) == ""


def test_the_papers_style_removes_spaces_before_punctuation():
    rows = stock(T5_SMALL).encode(["Well , it 's late ."])
    assert stock(T5_SMALL).decode(rows) == ["Well , it 's late ."]
    assert stock(T5_SMALL).decode(rows, paper_style=True) == ["Well, it's late."]


def test_bad_input_gets_one_clear_error():
    Path("tokenizer.json").write_text("{}")
    with pytest.raises(ElfError, match=r"Cannot load the tokenizer 'tokenizer\.json'"):
        Tokenizer.load("tokenizer.json")
    with pytest.raises(ElfError, match="not a character"):
        stock(T5_SMALL).encode(["half \ud83d"])


def test_real_documents_come_back_exactly(shared):
    lines = (shared / "openwebtext/train.jsonl").read_text().split("\n")
    documents = [json.loads(line)["text"] for line in lines if line]
    tokenizer = stock(T5_SMALL).lossless()
    assert len(documents) == 1000 and tokenizer.decode(tokenizer.encode(documents)) == documents


def test_a_sample_never_holds_a_nul():
    tokenizer = stock(T5_SMALL).lossless()
    rows = RequestRows([Request()], [0], tokenizer, Layout(8))
    assert rows.texts(tokenizer.encode(["a\0b"])) == ["a\ufffdb"]
