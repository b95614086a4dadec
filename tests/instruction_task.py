"""Two small instruction tasks in Alpaca's columns: finding facts in a sentence, and rearranging three words."""

import json
import random
from itertools import permutations, product
from pathlib import Path

NAMES = ("Tom", "Anna", "Ben", "Mary", "Sam", "Emma", "Jack", "Sarah")
COLOURS = ("red", "blue", "green", "yellow", "black", "white", "brown", "pink")
ANIMALS = ("dog", "cat", "bird", "fish", "bear", "horse", "cow", "mouse")
PLACES = ("park", "garden", "forest", "house", "school", "lake", "farm", "shop")
WORDS = (
    *("dog", "cat", "bird", "fish", "ball", "book", "tree", "house", "cake", "apple", "boat", "car", "sun", "moon"),
    *("flower", "garden", "park", "box", "hat", "door", "water", "friend", "girl", "boy", "mom", "toy", "bear", "cup"),
    *("bed", "rock"),
)
#: For each task: all choices of words, the input that they make, and each instruction with its answer.
TASKS = {
    "facts": (
        list(product(NAMES, COLOURS, ANIMALS, PLACES)),
        "{0} saw a {1} {2} near the {3}.",
        {
            "Name the person.": "{0}",
            "Name the colour.": "{1}",
            "Name the animal.": "{2}",
            "Name the place.": "{3}",
            "Describe the animal.": "a {1} {2}",
            "Say who was where.": "{0} was near the {3}.",
        },
    ),
    "order": (
        list(permutations(WORDS, 3)),
        "{0} {1} {2}",
        {
            "Repeat the words.": "{0} {1} {2}",
            "Reverse the words.": "{2} {1} {0}",
            "Name the first word.": "{0}",
            "Name the last word.": "{2}",
            "Leave out the middle word.": "{0} {2}",
            "Say the middle word twice.": "{1} {1}",
        },
    ),
}


def write_task(folder, task="facts", train=2000, held_out=300):
    """The flags that name its files. No held-out input occurs in training, under any instruction."""
    rng, lines = random.Random(0), []
    choices, given, answers = TASKS[task]
    for words in rng.sample(choices, train + held_out):
        instruction, answer = rng.choice(list(answers.items()))
        row = {"instruction": instruction, "input": given.format(*words), "output": answer.format(*words)}
        lines.append(json.dumps(row) + "\n")
    files = {split: Path(folder, f"{split}.jsonl") for split in ("train", "validation")}
    files["train"].write_text("".join(lines[:train]))
    files["validation"].write_text("".join(lines[train:]))
    return [word for split, file in files.items() for word in (f"--data.{split}", file)]
