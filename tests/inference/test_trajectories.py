"""A sample's steps token by token, and `max_tokens`. `test_conformance.py` has every family show its steps."""

from itertools import groupby

import numpy as np
import pytest

from elf_lightning import ElfError, Pipeline
from elf_lightning.core.watching import MASKED
from elf_lightning.data.layout import Layout
from elf_lightning.inference.requests import Request
from elf_lightning.inference.trajectories import Trajectory
from tests.families.shipped import storyteller


@pytest.fixture(scope="module")
def writer(runs):
    return Pipeline.from_pretrained(runs["text"], device="cpu")


def samples(pipeline, *prompts, **options):
    return [sample for batch in pipeline.stream(prompts or None, **options) for sample in batch]


def of_kind(pieces, kind):
    return ["".join(piece.text for piece in run) for key, run in groupby(pieces, lambda p: p.kind) if key == kind]


def test_a_step_marks_what_changed_and_keeps_a_characters_bytes_together(writer):
    tokenizer, eos = writer.tokenizer, writer.tokenizer.special.eos
    (the, dog, cat, ran), smile = tokenizer.encode(["the dog cat ran"])[0], tokenizer.encode(["the🙂"])[0][1:]
    rows = [[the, MASKED, eos, ran], [the, dog, eos, ran], [the, cat, the, ran], [the, *smile]]
    path = Trajectory(0, Request(), "", tokenizer, Layout(8), [np.array((row + [eos] * 8)[:8]) for row in rows])
    assert [path.text(step) for step in range(4)] == ["the ░", "the dog", "the cat the ran", "the🙂"]
    assert [of_kind(path.pieces(step), "changed") for step in range(4)] == [["the"], [" dog"], [" cat the ran"], ["🙂"]]
    assert path.pieces(3)[1:] == [("🙂", "changed")]


def test_the_pieces_spell_each_step_and_set_the_given_text_apart(writer):
    prompts = {"the  Öl {x}<gap:2><gap:1> sees.<end>": ["the  Öl {x}", "sees."], "<gap:1-3> a do": ["a do"], "": []}
    for sample, given in zip(samples(writer, *prompts, trajectory=True), prompts.values(), strict=True):
        for step, text in enumerate(sample.trajectory):
            pieces = sample.steps.pieces(step)
            assert "".join(piece.text for piece in pieces) == text
            assert [part.strip() for part in of_kind(pieces, "given")] == given


def test_a_watcher_sees_each_step_as_it_is_taken_and_one_candidate(writer):
    seen = []
    options = {"sampler": {"steps": 3}, "num_samples": 2, "candidates": 2}
    watched = samples(writer, watch=lambda path: seen.append((path.index, len(path))), **options)
    assert seen == [(index, step) for step in (1, 2, 3) for index in (0, 1)]
    assert [(s.text, s.passes) for s in watched] == [(s.text, s.passes) for s in samples(writer, **options)]


def test_left_to_right_each_step_adds_a_token_and_max_tokens_saves_passes():
    teller, greedy = storyteller("AR"), {"temperature": 0}
    (whole,), (short,) = (samples(teller, "Tom", sampler=greedy, trajectory=True, max_tokens=n) for n in (None, 2))
    assert whole.trajectory[:3] == ["Tom saw", "Tom saw his", "Tom saw his door"] and short.text == "Tom saw his"
    assert samples(teller, max_tokens=3)[0].passes == 3
    (searched,) = samples(teller, "Tom", sampler=greedy | {"beams": 2}, trajectory=True)
    assert searched.trajectory[:3] == whole.trajectory[:3] and searched.trajectory[-1] == searched.text


def test_max_tokens_shortens_the_row_whatever_the_batch_is(writer, monkeypatch):
    assert samples(writer, max_tokens=3)[0].tokens[:3] == samples(writer)[0].tokens[:3]  # its rows are short already
    monkeypatch.setattr("elf_lightning.inference.sampling._SHORTEST_ROW", 2)
    prompts, lengths = ["", "the red", "the dog " * 5 + "runs"], set()
    with writer.network.register_forward_pre_hook(lambda _, inputs: lengths.add(inputs[0].shape[1])):
        together = samples(writer, *prompts, max_tokens=3, heal=False)
    assert lengths == {3, 8 + 3, 16 + 3}
    assert together == samples(writer, *prompts, max_tokens=3, heal=False, batch_size=1)
    for sample, given in zip(together, (0, 2, 11), strict=True):
        assert sample.tokens[given + 3 :] == [writer.tokenizer.special.eos] * (32 - given - 3)
    assert writer(prompts, max_tokens=99) == writer(prompts)
    with pytest.raises(ElfError, match="max_tokens must be at least 1"):
        writer(max_tokens=0)
