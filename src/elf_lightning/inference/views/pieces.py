"""What all views share: a step's text in runs of one kind, and the pace at which steps are shown."""

import re
from collections.abc import Iterable
from itertools import groupby
from operator import attrgetter

from elf_lightning.inference.trajectories import Piece

_CONTROLS = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Without the control characters, which a terminal would obey."""
    return _CONTROLS.sub("\ufffd", text.replace("\r\n", "\n"))


def runs(pieces: Iterable[Piece], marked: bool = True) -> list[Piece]:
    """Neighbours of one kind as one piece. A mark does not cover the white space before it."""
    if not marked:
        pieces = (Piece(text, "written" if kind == "changed" else kind) for text, kind in pieces)
    joined = []
    for kind, group in groupby(pieces, attrgetter("kind")):
        text = printable("".join(piece.text for piece in group))
        word = text.lstrip() if kind == "changed" else text
        joined += [Piece(text[: len(text) - len(word)], "written"), Piece(word, kind)]
    return [piece for piece in joined if piece.text]


def seconds_to_show(step: int) -> float:
    """How long a live view stays at a step, counted from 1. Any number of steps takes under five seconds."""
    return min(0.12, 48 / step**2)


def seconds_a_frame(steps: int) -> float:
    """How long a recording stays at each of its steps."""
    return min(0.5, max(0.04, 5 / steps))
