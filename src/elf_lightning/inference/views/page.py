"""Trajectories as one HTML page that needs no network."""

import base64
import hashlib
import html
import json
from collections.abc import Iterable, Sequence
from importlib.resources import files
from string import Template

from elf_lightning.inference.trajectories import Piece, Trajectory
from elf_lightning.inference.views.pieces import printable, runs, seconds_a_frame


def asset(name: str) -> str:
    return files(__package__).joinpath(name).read_text("utf-8")


def as_html(text: str) -> str:
    """Also safe inside a template, as which Gradio reads its HTML."""
    return html.escape(printable(text)).translate({ord(sign): f"&#{ord(sign)};" for sign in "${}`\\"})


def step_html(pieces: Iterable[Piece], marked: bool = True) -> str:
    return "".join(
        as_html(text) if kind == "written" else f'<span class="{kind}">{as_html(text)}</span>'
        for text, kind in runs(pieces, marked)
    )


def card(title: str, status: str, text_html: str, source: str = "") -> str:
    given = f'<p class="elf-source given" dir="auto">{as_html(source)}</p>' if source else ""
    head = f'<header><b>{as_html(title)}</b><span class="elf-status">{as_html(status)}</span></header>'
    return f'<section class="elf-card">{head}{given}<p class="elf-text" dir="auto">{text_html}</p></section>'


def page(title: str, paths: Sequence[Trajectory], sources: Sequence[str]) -> bytes:
    """One slider moves all samples. A sample's source is "" where it has none."""
    steps = [[step_html(path.pieces(step)) for step in range(len(path))] for path in paths]
    most, script = max(map(len, steps)), asset("page.js")
    cards = (
        card(f"Sample {path.index}", f"step {len(path)} of {len(path)}", texts[-1], source)
        for path, texts, source in zip(paths, steps, sources, strict=True)
    )
    filled = Template(asset("page.html")).substitute(
        title=as_html(title),
        style=asset("cards.css"),
        cards="\n".join(cards),
        most=most,
        milliseconds=round(1000 * seconds_a_frame(most)),
        steps=json.dumps(steps, ensure_ascii=False).replace("<", "\\u003c"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return filled.encode(errors="replace")
