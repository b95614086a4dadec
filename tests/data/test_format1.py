"""With `format=1`, data gets the cache entry and the rows that release 0.1.0 gave it."""

import json
from pathlib import Path

import pytest

from elf_lightning.data import modules

STORY = "The fox sees the cat {0} times near\nthe old barn. Öl {{costs}} more.\r\n"
FILES = {
    "blocks.txt": "".join(STORY.format(i) * (1 + i % 3) + "\n" for i in range(50)),
    "lines.txt": "".join(STORY.format(i) for i in range(30)),
    "folder/README.txt": STORY,
    "folder/my.test.txt": STORY * 9,
    "folder/skipped.md": STORY,
    "splits/train.csv": "source,target\n" + "".join(f'" Satz {i} ","sentence\n{i} "\n' for i in range(45)),
    "splits/valid.csv": "source,target\na,b\n",
    "cr.de": "eins\rzwei\n drei\n",
    "cr.en": "one\ntwo\rthree\n",
    "ids.jsonl": '{"Text": "a dog", "input_ids": [101, 2023, 102, 1, 0]}\n' * 3,
    "no_eos.jsonl": '{"source": "a", "target": "b", "condition_input_ids": [5], "input_ids": [6, 7]}\n' * 3,
}
CASES = {
    "blocks": ("TextDataModule", {"train": "blocks.txt", "length": 8}),
    "lines": ("TextDataModule", {"train": "lines.txt", "length": 40, "hold_out": 2}),
    "folder": ("TextDataModule", {"train": "folder", "length": 32}),
    "validation": ("TextDataModule", {"train": "lines.txt", "validation": "blocks.txt", "length": 32}),
    "ids": ("TextDataModule", {"train": "ids.jsonl"}),
    "splits": ("PairDataModule", {"train": "splits", "length": 6}),
    "cr": ("PairDataModule", {"train": "cr.de", "train_targets": "cr.en"}),
    "no_eos": ("PairDataModule", {"train": "no_eos.jsonl"}),
    "stories": ("GrammarDataModule", {"stories": 100}),
}
RECORDED = Path(__file__).with_name("format1.json")


def module(case, **settings):
    for name, text in FILES.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_bytes(text.encode())
    return getattr(modules, CASES[case][0])(**CASES[case][1], **settings)


def described(data):
    """What `format1.json` holds for each case, as the release computed it."""
    train, held = data.rows("train"), data.rows("validation")
    return [[rows.folder.name, rows.digest, len(rows)] for rows in (train, held)] + held.texts()


@pytest.mark.parametrize("case", CASES)
def test_the_rows_are_the_releases(case):
    assert described(module(case, format=1)) == json.loads(RECORDED.read_text())[case]


def test_an_entry_without_hashes_is_used_as_it_is():
    def data():
        return modules.PairDataModule(pairs[:30], pairs[20:], format=1, cache_dir="cache")

    pairs = [(f"Satz {i}", "dog") for i in range(40)]
    folder = data().rows("train").folder
    kept = "dtype digest held_out_from examples held_out rows tokens sources_cut targets_cut unknown".split()  # noqa: SIM905
    summary = json.loads((folder / "summary.json").read_text())
    (folder / "summary.json").write_text(json.dumps({key: summary[key] for key in kept}))
    (folder / "parts.bin").unlink()
    assert data().trained_share("validation") == 0.5 and not (folder / "parts.bin").exists()
