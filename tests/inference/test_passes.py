"""A sample's passes are the calls that were made for it."""

from dataclasses import dataclass, replace

import pytest
import torch

from elf_lightning import Sampler
from elf_lightning.core.sampling import BaseSampler
from elf_lightning.flow.path import NOISE_SCALE, gap, per_row
from tests.families.shipped import WRITERS, storyteller

PROMPTS = ["Anna saw her dog.\nSo", "Tom", "Tom saw his door.\nSo it shut", "Anna saw"]


def drawn(writer, sampler, prompts=PROMPTS, **options):
    return [sample for batch in writer.stream(range(len(prompts)), prompts, sampler, **options) for sample in batch]


def passes(writer, sampler, prompts=PROMPTS, **options):
    return [sample.passes for sample in drawn(writer, sampler, prompts, **options)]


@dataclass(frozen=True)
class OwnLoop(Sampler):
    """Two passes for each step but the last."""

    def integrate(self, field, times, noise, fresh_noise, draft=None):
        z, c = field.pin(NOISE_SCALE * noise), field.pin(torch.zeros_like(noise))
        for i, (t, t_next) in enumerate(zip(times.T, times.T[1:], strict=False), 1):
            c = field(z, c, t)
            z = z + per_row((t_next - t) / gap(t)) * (c - z)
            yield z, field(z, c, t_next) if i < self.steps else c


def test_a_users_sampler_cannot_get_them_wrong():
    assert passes(storyteller("ELF"), OwnLoop(steps=8, source_guidance=1), ["Tom"]) == [16]


@pytest.mark.parametrize(
    ("name", "sampler", "expected"),
    [
        ("ELF", {"steps": 8, "source_guidance": 1}, 9),
        ("ELF", {"steps": 8, "source_guidance": 2}, 17),
        ("Duo", {"steps": 3}, 4),
        ("FLM", {"steps": 3}, 3),
        ("MDLM", {"steps": 3, "rule": "confidence"}, 3),
        ("MDLM", {"steps": 3, "rule": "confidence", "threshold": 0.01}, 1),
        ("E2D2", {"steps": 2, "rule": "confidence"}, 6),  # three blocks, and none of the encoder's passes
        ("AR", {"temperature": 0}, 10),  # nine tokens and the EOS
    ],
)
def test_the_passes_of_each_family(name, sampler, expected):
    assert passes(storyteller(name), sampler, ["Tom"]) == [expected]


def test_a_growing_prompt_costs_its_pass_and_a_trajectory_none():
    sampler = {"steps": 2, "source_guidance": 1}
    assert passes(storyteller("ELF"), sampler, ["Tom saw his do", "Tom"], trajectory=True) == [2 + 3, 3]


@pytest.mark.parametrize(
    ("name", "sampler"),
    [
        *((name, {}) for name in WRITERS),
        ("AR", {"temperature": 0, "beams": 3}),
        ("MDLM", {"steps": 4, "block_size": 3}),
    ],
)
def test_a_samples_count_does_not_depend_on_its_batch(name, sampler):
    counts = passes(storyteller(name), sampler, batch_size=4)
    assert counts == passes(storyteller(name), sampler, batch_size=1)
    assert all(count >= 1 and count == int(count) for count in counts)


def test_a_family_that_never_calls_its_network_whole_states_its_count(monkeypatch):
    class Stated(BaseSampler):
        def passes(self, written, room):
            return 100 * written + room

    writer = replace(storyteller("AR"), sampler=Stated())
    monkeypatch.setattr(writer.family, "sample", lambda _, given, *__: given.tokens.where(given.is_source, 1))
    assert passes(writer, None, ["Tom"]) == [111]


def test_the_beams_share_the_default_batch(monkeypatch):
    writer, rows, attend = storyteller("AR"), [], torch.nn.functional.scaled_dot_product_attention
    monkeypatch.setattr(
        torch.nn.functional,
        "scaled_dot_product_attention",
        lambda q, *a, **o: rows.append(len(q)) or attend(q, *a, **o),
    )
    writer(["Tom"] * writer.rows_at_a_time, sampler={"temperature": 0, "beams": 4})
    assert 0.9 * writer.rows_at_a_time < 4 * max(rows) <= writer.rows_at_a_time  # a row's cache holds all its beams
