"""One request to the demo: its limits, its sampling in a thread, and each model's card while that goes on."""

import asyncio
import time
import warnings
from collections.abc import AsyncIterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import Any

from elf_lightning.data.reading.lines import is_text
from elf_lightning.inference.pipeline import Pipeline
from elf_lightning.inference.sampling import Sample
from elf_lightning.inference.trajectories import Trajectory
from elf_lightning.inference.views.page import as_html, card, step_html
from elf_lightning.runtime.errors import ElfError, require
from elf_lightning.runtime.limits import DEMO_CHARACTERS, DEMO_MOST, DEMO_SECONDS

_SECONDS_A_FRAME = 0.12
_FRAMES_BEHIND = 12  # a view that lags by more steps than this skips some


@dataclass
class DemoRequest:
    """What one model is asked for, and how far it has come. One thread samples, and another reads.

    Attributes:
        options: The `seed` and `max_tokens`, as they were entered.
        settings: The sampler's, likewise.
        is_stopped: Nobody waits for it, so sampling ends at the next step.
        shown: The step that the card is at.
    """

    title: str
    pipeline: Pipeline
    text: str
    options: Mapping[str, Any]
    settings: Mapping[str, Any]
    path: Trajectory | None = None
    sample: Sample | None = None
    messages: list[str] = field(default_factory=list)
    is_stopped: bool = False
    is_over: bool = False
    shown: int = 0

    def run(self) -> None:
        try:
            self._sample()
        except ElfError as error:
            self.messages = [str(error)]
        finally:
            self.is_over = True

    def _sample(self) -> None:
        text, defaults, deadline = self.text, self.pipeline.sampler, time.monotonic() + DEMO_SECONDS
        require(
            len(text) <= DEMO_CHARACTERS, f"The text has {len(text):,} characters. The limit is {DEMO_CHARACTERS:,}."
        )
        require(is_text(text), "The text holds a NUL or half of a surrogate pair, which is not text.")
        require(text.strip() or not self.pipeline.layout.has_source, "Type a source: this model was trained on pairs.")
        for name, value in self.options.items():
            require(value is None or type(value) is int, f"{name} must be a whole number, not {value}.")
        # Only what the user changed is stated, since a default may depend on whether there is a prompt.
        changes = {
            name: value for name, value in self.settings.items() if value not in (getattr(defaults, name), None, "")
        }
        sampler = self.pipeline.sampler_for(changes, conditioned=bool(text.strip()))
        for name in DEMO_MOST.keys() & changes.keys():
            most = max(DEMO_MOST[name], getattr(defaults, name))
            require(getattr(sampler, name) <= most, f"{name} is {changes[name]:,}, and the demo's limit is {most:,}.")

        def watch(path: Trajectory) -> None:
            require(not self.is_stopped, "Stopped.")
            require(time.monotonic() < deadline, f"Stopped at the demo's limit of {DEMO_SECONDS} seconds.")
            self.path = path

        options = {name: value for name, value in self.options.items() if value is not None}
        options["batch_size"] = sampler.candidates  # only the first is watched, and later batches could not be stopped
        with warnings.catch_warnings(record=True) as notes:
            warnings.simplefilter("always", UserWarning)
            batches = self.pipeline.stream(text if text.strip() else None, sampler=changes, watch=watch, **options)
        self.messages = [str(note.message) for note in notes if note.category is UserWarning]
        ((self.sample,),) = batches

    def next_card(self) -> tuple[str, bool]:
        """The card one frame later, and whether it is the last."""
        is_over = self.is_over  # read first: once it is set, the others no longer change
        sample, path = self.sample, self.path
        behind = len(path or ()) - self.shown
        self.shown += -(-behind // _FRAMES_BEHIND)
        is_last = is_over and not (sample and behind)
        status, text = "" if is_last else "waiting", ""
        if is_last and sample and sample.steps:
            status, text = (
                f"{sample.passes:g} passes, {sample.seconds:.2f} s",
                step_html(sample.steps.pieces(len(sample.steps) - 1), False),
            )
        elif path and not is_last:
            status, text = f"step {self.shown}", step_html(path.pieces(self.shown - 1))
        source = self.text if text and self.pipeline.layout.has_source else ""
        messages = "".join(f'<p class="elf-message" role="alert">{as_html(message)}</p>' for message in self.messages)
        return card(self.title, status, text, source) + messages, is_last


async def cards_of(requests: Sequence[DemoRequest], worker: Executor) -> AsyncIterator[list[str]]:
    """The models sample one after the other, so that each has the device for its own seconds."""
    jobs = [worker.submit(request.run) for request in requests]
    try:
        while True:
            cards, are_last = zip(*(request.next_card() for request in requests), strict=True)
            yield list(cards)
            if all(are_last):
                break
            await asyncio.sleep(_SECONDS_A_FRAME)
        await asyncio.gather(*map(asyncio.wrap_future, jobs))  # raises what was no fault of the request
    finally:
        for request in requests:
            request.is_stopped = True
