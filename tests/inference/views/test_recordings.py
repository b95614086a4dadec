"""`elf generate --trajectory` in a page, an animation and a terminal."""

import re
import sys
from pathlib import Path

import pytest
from PIL import Image, ImageSequence

from elf_lightning import Pipeline
from tests.running import elf, refusal


def steps_of(run, text, steps):
    ((sample,),) = Pipeline.from_pretrained(run).stream(text, sampler={"steps": steps}, trajectory=True)
    return sample


def test_the_page_plays_the_steps_in_a_browser(runs, visit, markup):
    from playwright.sync_api import expect

    flags = ["--source", markup, "--source", "", "--sampler.steps", 3, "--trajectory", "--output", "a.html"]
    with pytest.warns(UserWarning, match="were cut"):
        elf("generate", "--weights", runs["pairs"], *flags)
        sample = steps_of(runs["pairs"], markup, 3)
    page = visit(Path("a.html").resolve().as_uri())
    text, status = page.locator(".elf-text").first, page.locator(".elf-status").first
    assert page.locator(".elf-source").all_text_contents() == [markup]
    for step in 0, 1:
        page.get_by_role("slider").fill(str(step + 1))
        expect(status).to_have_text(f"step {step + 1} of 3")
        expect(text).to_have_text(sample.trajectory[step])
        changed = "".join(piece.text for piece in sample.steps.pieces(step) if piece.kind == "changed")
        assert "".join(text.locator(".changed").all_text_contents()).replace(" ", "") == changed.replace(" ", "")
    page.get_by_role("button", name="Play").click()
    expect(status).to_have_text("step 3 of 3")
    expect(text).to_have_text(sample.text)
    expect(page.get_by_role("button")).to_have_text("Play")

    elf("generate", "--weights", runs["text"], "--prompt", "<script>ran=1</script>", "--output", "b.html")
    page = visit(Path("b.html").resolve().as_uri())
    page.set_viewport_size({"width": 360, "height": 700})
    page.get_by_role("slider").fill("1")
    expect(page.locator(".elf-text .given")).to_have_text("<script>ran=1</script>")
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_the_animation_has_a_frame_for_each_step_and_rests_on_the_text(runs):
    job = ["generate", "--weights", runs["text"], "--prompt", "the 犬", "--sampler.steps", 3, "--output", "a.gif"]
    with pytest.warns(UserWarning, match="font lacks '犬'"):
        elf(*job)
    with Image.open("a.gif") as gif:
        frames = [(frame.info["duration"], frame.convert("RGB").getcolors()) for frame in ImageSequence.Iterator(gif)]
    assert len(frames) >= 3 and sum(duration for duration, _ in frames) == 3 * 500 + 2500  # equal frames are joined
    is_marked = [any(red - blue > 80 for _, (red, _, blue) in colours) for _, colours in frames]
    assert is_marked[0] and not is_marked[-1]
    assert "at most 4 samples" in refusal(*job, "--num_samples", 5)


def test_a_terminal_redraws_the_text_in_place_and_obeys_nothing_in_it(runs, capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    prompt = "the [red]\x1b[2J dog"
    elf("generate", "--weights", runs["text"], "--prompt", prompt, "--sampler.steps", 3, "--trajectory")
    out = capsys.readouterr().out
    assert re.search(r"sample 0, step 1.*\x1b\[1A.*sample 0, step 3", out, re.S) and "\x1b[2J" not in out
    final = steps_of(runs["text"], prompt, 3).text.replace("\x1b", "\ufffd")
    assert final in re.sub(r"\x1b\[[\d;?]*\w", "", out.rpartition("step 3")[2]).split("\r", 1)[1]
