"""A small instruction task in Alpaca's columns: one of six things to do with three words."""

import json
import random
from itertools import permutations
from pathlib import Path

WORDS = (
    *("dog", "cat", "bird", "fish", "ball", "book", "tree", "house", "cake", "apple", "boat", "car", "sun", "moon"),
    *("flower", "garden", "park", "box", "hat", "door", "water", "friend", "girl", "boy", "mom", "toy", "bear", "cup"),
    *("bed", "rock"),
)
#: Each instruction, and the places of the words that answer it.
INSTRUCTIONS = {
    "Repeat the words.": (0, 1, 2),
    "Reverse the words.": (2, 1, 0),
    "Name the first word.": (0,),
    "Name the last word.": (2,),
    "Leave out the middle word.": (0, 2),
    "Say the middle word twice.": (1, 1),
}


def write_task(folder, train=2000, held_out=300):
    """The flags that name its files. No held-out list of words occurs in training, under any instruction."""
    rng = random.Random(0)
    lines = []
    for words in rng.sample(list(permutations(WORDS, 3)), train + held_out):
        instruction, places = rng.choice(list(INSTRUCTIONS.items()))
        row = {"instruction": instruction, "input": " ".join(words), "output": " ".join(words[i] for i in places)}
        lines.append(json.dumps(row) + "\n")
    files = {split: Path(folder, f"{split}.jsonl") for split in ("train", "validation")}
    files["train"].write_text("".join(lines[:train]))
    files["validation"].write_text("".join(lines[train:]))
    return [word for split, file in files.items() for word in (f"--data.{split}", file)]
