"""What the user wrote reaches the model, and comes back, as it was."""

import re
import warnings
from copy import deepcopy
from dataclasses import replace

import pandas as pd
import pytest
import torch

from elf_lightning import ElfError
from elf_lightning.core.family import Family
from tests.families.shipped import WRITERS, storyteller


def samples(batches):
    return [sample for batch in batches for sample in batch]


@pytest.mark.parametrize("name", WRITERS)
def test_a_prompts_last_token_grows(name):
    writer, prompts = storyteller(name), ["Anna saw her do", "Tom saw his do"]
    texts = writer(prompts, num_samples=8)
    assert all(re.match(r"\w+ saw \w+ do(g|or)", text) for text in texts), texts
    if name in ("AR", "MDLM", "E2D2"):  # the others need longer to learn which word belongs where
        assert sum(text.startswith(("Anna saw her dog", "Tom saw his door")) for text in texts) >= 14, texts
    assert writer(prompts, num_samples=8, batch_size=3) == texts


def test_a_words_first_letter_grows_together_with_the_space_before_it():
    writer = storyteller("AR")
    (ids,) = writer.tokenizer.encode(["Anna saw h"])
    assert [writer.tokenizer.token_texts[token] for token in ids[-2:]] == [" ", "h"]
    texts = writer(["Anna saw h", "Tom saw h"], sampler={"temperature": 0})
    assert [text[:12] for text in texts] == ["Anna saw her", "Tom saw his "]


@pytest.mark.parametrize("name", WRITERS)
def test_no_space_appears_that_nobody_wrote(name):
    writer = storyteller(name)
    assert all(re.match(r"Anna saw her dog \w", text) for text in writer("Anna saw her dog ", num_samples=4))
    texts = writer("Anna saw her dog.\n", num_samples=8)
    assert not any("dog.\n " in text for text in texts) and any(re.search(r"\n\w", text) for text in texts), texts


def test_a_family_that_says_nothing_of_one_token_grows_it_by_a_sample(monkeypatch):
    writer = storyteller("AR")
    monkeypatch.setattr(type(writer.family), "token_logits", Family.token_logits)
    assert [text[:16] for text in writer(["Anna saw her do", "Tom saw his do"])] == [
        "Anna saw her dog",
        "Tom saw his door",
    ]


def test_gaps_with_a_space_between_them_get_a_word_each():
    writer = storyteller("MDLM")
    prompts = [
        "Anna <gap:1> <gap:1> dog.<end>",
        "Anna <gap:1><gap:1> dog.<end>",
        "Tom saw his door.\n<gap:1> it shut.<end>",
    ]
    texts = writer(prompts, sampler={"rule": "confidence"})
    assert texts == ["Anna saw her dog.", "Anna saw her dog.", "Tom saw his door.\nSo it shut."]


def test_a_model_names_the_words_that_it_cannot_read():
    with pytest.warns(UserWarning, match="cannot read 'volcano', 'Paris'.$"):
        texts = storyteller("AR")(["Anna saw volcano", "Paris saw her dog", "Anna saw volcano"])
    assert texts[0].startswith("Anna saw volcano") and texts[1].startswith("Paris saw her dog")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        storyteller("AR")(["Anna saw her do", "Tom saw "])
        storyteller("ELF")("Anna saw volcano")  # its embedder reads any token


def test_a_model_names_the_words_of_a_source_that_it_cannot_read():
    writer = storyteller("AR")
    with pytest.warns(UserWarning, match="cannot read 'volcano'.$"):
        replace(writer, layout=replace(writer.layout, source_length=6))("Anna saw volcano")


def test_rewriting_at_0_gives_the_text_itself():
    drafts = ["Anna saw her dog.", "A  volcano sleeps. ", ""]
    assert storyteller("ELF")(drafts, rewrite=0.0) == drafts
    with pytest.raises(ElfError, match="cannot rewrite"):
        storyteller("AR")(drafts[0], rewrite=0.0)


@pytest.mark.parametrize("strength", [0.05, 0.5, 1.0])
def test_a_rewritten_text_ends_where_its_draft_ends(strength):
    writer = storyteller("ELF")
    texts = writer("Anna saw her dog.", rewrite=strength, num_samples=6)
    assert all(0 < len(ids) <= 5 for ids in writer.tokenizer.encode(texts)), texts
    with pytest.warns(UserWarning, match="cannot write 'volcano'"):
        writer("Anna saw volcano", rewrite=strength)


def test_weights_that_are_not_finite_get_their_message_after_a_prompt_too():
    writer = replace(storyteller("ELF"), network=deepcopy(storyteller("ELF").network))
    writer.network.denoise_head.bias.data.fill_(torch.nan)
    with pytest.raises(ElfError, match="not finite"):
        writer("Anna saw her ")


def test_a_frames_rows_are_its_texts_and_what_has_no_rows_is_refused():
    writer, frame = storyteller("AR"), pd.DataFrame({"question": ["Anna saw", "Tom saw"], "n": [1, 2]}, index=[7, 3])
    assert writer(frame[["question"]]) == writer(frame["question"]) == writer(["Anna saw", "Tom saw"])
    for wrong, message in [
        (frame, "2 columns"),
        ({"question": ["Anna saw"]}, "not as dict"),
        ({"Anna saw"}, "not as set"),
        (7, "not as int"),
        (pd.Series(["Anna saw", None]), "number 1 is"),
    ]:
        with pytest.raises(ElfError, match=message):
            writer(wrong)


def test_stream_takes_what_a_call_takes_and_also_numbers():
    writer, prompts = storyteller("MDLM"), ["Anna", "Tom saw"]
    for arguments, options in [
        ([prompts], {}),
        (["Anna"], {"num_samples": 3, "candidates": 2}),
        ([], {"num_samples": 2}),
    ]:
        assert [s.text for s in samples(writer.stream(*arguments, **options, seed=4))] == writer(
            *arguments, **options, seed=4
        )
    assert samples(writer.stream(sources=prompts))[1:] == samples(writer.stream([1], prompts[1:]))
    assert samples(writer.stream(num_samples=3))[2:] == samples(writer.stream(indices=torch.arange(2, 3).numpy()))
    assert not samples(writer.stream([]))
