"""The colour, marker and dashes that tell a plot's curves apart."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

# Okabe and Ito's colours, which people with any colour blindness tell apart. With 7 markers, 42 runs look different.
_COLOURS, _MARKERS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"), "osD^vP<"
_DASHES = ("-", "--", "-.", ":")


class Style(NamedTuple):
    colour: str
    marker: str
    dashes: str


def style_of(families: Sequence[str], run: int, curve: int) -> Style:
    """`families` holds every run's. Among several families a colour stands for one, so a student has its teacher's."""
    counts = Counter(families)
    number = run if len(families) > 1 else curve
    colour, dashes = number, number // len(_COLOURS) if len(families) > 1 else 0
    if 1 < len(counts) <= len(_COLOURS) and max(counts.values()) <= len(_DASHES):
        colour, dashes = list(counts).index(families[run]), families[:run].count(families[run])
    return Style(
        _COLOURS[colour % len(_COLOURS)], _MARKERS[number % len(_MARKERS)], _DASHES[(dashes + curve) % len(_DASHES)]
    )
