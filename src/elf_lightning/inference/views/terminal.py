"""A sample that is redrawn in place while it forms."""

import time

from rich.console import Console
from rich.live import Live
from rich.text import Text

from elf_lightning.inference.trajectories import Piece, Trajectory
from elf_lightning.inference.views.pieces import runs, seconds_to_show

_STYLES = {"given": "bold blue", "written": "", "changed": "black on yellow", "masked": "dim"}
_SECONDS_A_DRAWING = 0.03


class TerminalView(Live):
    """Shows one sample at a time, inside a `with` block."""

    def __init__(self) -> None:
        super().__init__(console=Console(), auto_refresh=False, transient=True)
        self.stepped_at = self.drawn_at = 0.0

    def show_step(self, path: Trajectory, source: str) -> None:
        if time.monotonic() - self.drawn_at > _SECONDS_A_DRAWING:
            count = Text(f"sample {path.index}, step {len(path)}\n", "dim")
            self.update(Text.assemble(count, _text(path, source, marked=True)), refresh=True)
            self.drawn_at = time.monotonic()
        time.sleep(max(0, self.stepped_at + seconds_to_show(len(path)) - time.monotonic()))  # a small model is too fast
        self.stepped_at = time.monotonic()

    def show_sample(self, path: Trajectory, source: str) -> None:
        """Leave the finished text on the screen."""
        self.update("", refresh=True)
        self.console.print(_text(path, source, marked=False), soft_wrap=True)


def _text(path: Trajectory, source: str, marked: bool) -> Text:
    pieces = [Piece(f"{source}\n" * bool(source), "given"), *path.pieces(len(path) - 1)]
    return Text.assemble(*((text, _STYLES[kind]) for text, kind in runs(pieces, marked)))
