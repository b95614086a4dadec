"""Trajectories as an animated GIF."""

import io
import re
import warnings
from collections.abc import Sequence
from itertools import groupby, product
from operator import itemgetter

import numpy as np
from matplotlib.font_manager import findfont, get_font
from PIL import Image, ImageDraw, ImageFont

from elf_lightning.inference.trajectories import Piece, Trajectory
from elf_lightning.inference.views.pieces import runs, seconds_a_frame

_COLUMNS, _MOST_LINES, _MOST_FRAMES = 76, 24, 100
_FONT_SIZE, _LINE_HEIGHT, _MARGIN = 18, 28, 20  # pixels
_LAST_FRAME_SECONDS = 2.5
_PAPER, _MARK = (255, 255, 255), (251, 225, 153)
_INKS = {"written": (31, 35, 40), "changed": (31, 35, 40), "given": (47, 116, 216), "masked": (120, 126, 134)}
# A line ends at a line break, else after the last space that fits, else within a word.
_LINE = re.compile(rf".{{0,{_COLUMNS}}}(?:\n|\Z)|.{{1,{_COLUMNS}}} |.{{{_COLUMNS}}}")
Line = list[Piece]


def animation(title: str, paths: Sequence[Trajectory], sources: Sequence[str]) -> bytes:
    """The samples one below the other. Of very many steps, an even choice is shown."""
    most = max(map(len, paths))
    steps = [*np.linspace(1, most, min(most, _MOST_FRAMES)).round().astype(int).tolist(), most]
    frames = [
        [
            _lines([Piece(f"{source}\n" * bool(source), "given"), *path.pieces(min(step, len(path)) - 1)], marked)
            for path, source in zip(paths, sources, strict=True)
            for marked in [step <= len(path) and i < len(steps) - 1]
        ]
        for i, step in enumerate(steps)
    ]
    heights = [max(map(len, sample)) + 1 for sample in zip(*frames, strict=True)]
    font_file = findfont("DejaVu Sans Mono")  # it comes with matplotlib
    letters = {letter for lines in frames[-1] for line in lines for piece in line for letter in piece.text.strip()}
    if absent := "".join(sorted(c for c in letters if not get_font(font_file).get_char_index(ord(c)))):
        warnings.warn(f"The GIF's font lacks {absent[:40]!r}. An .html output shows any script.", stacklevel=2)

    font, palette, images = ImageFont.truetype(font_file, _FONT_SIZE), _palette(), []
    for step, frame in zip(steps, frames, strict=True):
        lines = [
            line for shown, height in zip(frame, heights, strict=True) for line in shown + [[]] * (height - len(shown))
        ]
        count = f"step {step} of {most}"
        lines.append([Piece(title[: _COLUMNS - len(count) - 2].ljust(_COLUMNS - len(count)) + count, "masked")])
        images.append(_draw(lines, step / most, font).quantize(palette=palette, dither=Image.Dither.NONE))
    seconds = [seconds_a_frame(len(images) - 1)] * (len(images) - 1) + [_LAST_FRAME_SECONDS]
    file = io.BytesIO()
    images[0].save(file, "GIF", save_all=True, append_images=images[1:], duration=[1000 * s for s in seconds], loop=0)
    return file.getvalue()


def _lines(pieces: list[Piece], marked: bool) -> list[Line]:
    letters = [Piece(letter, kind) for text, kind in runs(pieces, marked) for letter in text.replace("\t", " ")]
    spans = [line.span() for line in _LINE.finditer("".join(letter.text for letter in letters)) if line[0]]
    lines = [
        [
            Piece("".join(text for text, _ in run).rstrip("\n"), kind)
            for kind, run in groupby(letters[a:b], itemgetter(1))
        ]
        for a, b in spans
    ]
    return lines if len(lines) <= _MOST_LINES else [*lines[: _MOST_LINES - 1], [Piece("…", "masked")]]


def _draw(lines: list[Line], progress: float, font: ImageFont.FreeTypeFont) -> Image.Image:
    width = round(font.getlength(" " * _COLUMNS))
    image = Image.new("RGB", (width + 2 * _MARGIN, len(lines) * _LINE_HEIGHT + 2 * _MARGIN), _PAPER)
    pen = ImageDraw.Draw(image)
    for number, line in enumerate(lines):
        x, y = float(_MARGIN), _MARGIN + (number + 0.5) * _LINE_HEIGHT
        for text, kind in line:
            if kind == "changed":
                half = _LINE_HEIGHT / 2 - 2
                pen.rounded_rectangle((x, y - half, x + font.getlength(text.rstrip()), y + half), 3, _MARK)
            pen.text((x, y), text, _INKS[kind], font, anchor="lm")
            x += font.getlength(text)
    top = image.height - _MARGIN - _LINE_HEIGHT - 8
    pen.rectangle((_MARGIN, top, _MARGIN + progress * width, top + 2), _INKS["given"])
    return image


def _palette() -> Image.Image:
    """The shades between each ink and each ground. One palette for all frames keeps them from flickering."""
    shades = [np.linspace(ground, ink, 12) for ground, ink in product((_PAPER, _MARK), dict.fromkeys(_INKS.values()))]
    palette = Image.new("P", (1, 1))
    palette.putpalette(np.concatenate(shades).astype(np.uint8).tobytes())
    return palette
