"""`elf demo`, in a real browser and behind it."""

import asyncio
import queue
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import pytest

from elf_lightning import Pipeline
from elf_lightning.inference.views import demo_requests
from elf_lightning.inference.views.demo_requests import DemoRequest, cards_of
from tests.running import elf, refusal


@pytest.fixture(scope="module")
def writer(runs):
    return Pipeline.from_pretrained(runs["text"])


@pytest.fixture
def go_on(monkeypatch):
    """While this event is cleared, sampling stands still after a step."""
    event, stream = threading.Event(), Pipeline.stream

    def held(*arguments, watch=None, **options):
        return stream(*arguments, watch=watch and (lambda path: (watch(path), event.wait())), **options)

    monkeypatch.setattr(Pipeline, "stream", held)
    yield event
    event.set()


@pytest.fixture
def address(runs, monkeypatch):
    """Of the command's own server, with a model of text and one of pairs."""
    pytest.importorskip("gradio")
    from uvicorn import Server

    started, run = queue.Queue(), Server.run
    monkeypatch.setattr(Server, "run", lambda server, sockets: (started.put((server, sockets)), run(server, sockets)))
    monkeypatch.setenv("GRADIO_SERVER_NAME", "0.0.0.0")
    with ThreadPoolExecutor() as pool:
        command = pool.submit(elf, "demo", "--weights", runs["text"], "--weights", runs["pairs"], "--port", 0)
        command.add_done_callback(lambda _: started.put(None))
        server, (listener,) = started.get() or command.result()
        yield listener.getsockname()
        server.should_exit = True


def test_the_demo_in_a_browser(browser, address, visit, go_on, writer, runs, markup):
    from playwright.sync_api import expect

    assert address[0] == "127.0.0.1"
    first, second = (visit(f"http://127.0.0.1:{address[1]}/") for _ in range(2))

    def ask(page, text):
        page.bring_to_front()
        page.get_by_label("Prompt or source").fill(text)
        page.get_by_role("button", name="Generate").click()
        return page.locator(".elf-status"), page.locator(".elf-text")

    # Two requests at once: one forms while the other waits, and each gets its own text.
    first.get_by_role("spinbutton", name="steps").first.fill("3")
    status, text = ask(first, "<script>ran=1</script>")
    expect(status).to_have_text(["step 1", "waiting"])
    expect(text.first.locator(".given")).to_have_text("<script>ran=1</script>")
    expect(text.first.locator(".changed").first).to_be_visible()
    other_status, other_text = ask(second, "ein Hund")
    expect(other_status).to_have_text(["waiting", "waiting"])
    go_on.set()
    expect(other_status).to_contain_text(["passes", "passes"])
    expect(other_text).to_have_text([*writer("ein Hund"), *Pipeline.from_pretrained(runs["pairs"])("ein Hund")])
    first.bring_to_front()
    expect(status).to_contain_text(["passes", "passes"])
    expect(text.first).to_have_text(writer("<script>ran=1</script>", sampler={"steps": 3})[0])

    ask(second, markup * 2)
    expect(second.get_by_role("alert")).to_contain_text([f"The prompt '{markup}", "were cut"])
    expect(second.locator(".elf-source")).to_have_text(markup * 2)
    expect(other_status.last).to_contain_text("passes")

    ask(second, "")
    expect(second.get_by_role("alert")).to_contain_text(["Type a source"])
    expect(other_status.first).to_contain_text("passes")
    expect(other_text.first).to_have_text(writer()[0])
    second.set_viewport_size({"width": 360, "height": 700})
    second.wait_for_function("document.documentElement.scrollWidth == 360")

    connection = HTTPConnection(*address)
    connection.request("GET", "/config", headers={"Host": "elsewhere.invalid"})
    assert connection.getresponse().status == 400


@pytest.mark.parametrize(
    ("text", "options", "settings", "message"),
    [
        ("a" * 20_001, {}, {}, "The limit is 20,000"),
        ("a\0", {}, {}, "not text"),
        ("a <gap>", {}, {}, "is no gap"),
        ("a", {"seed": 0.5}, {}, "seed must be a whole number"),
        ("a", {"max_tokens": -1}, {}, "max_tokens must be at least 1"),
        ("a", {}, {"steps": 2049}, "the demo's limit is 2,048"),
        ("a", {}, {"steps": 2.5}, "steps"),
        ("a", {}, {"gamma": -1}, "gamma must be at least 0"),
        ("a", {}, {"gamma": None}, "limit of 0 seconds"),
    ],
    ids=range(9),
)
def test_bad_input_is_a_message(writer, text, options, settings, message, monkeypatch):
    monkeypatch.setattr(demo_requests, "DEMO_SECONDS", 0)
    request = DemoRequest("ELF", writer, text, options, settings)
    request.run()
    assert request.sample is None and message in request.messages[0] and request.next_card()[1]


def test_a_request_that_nobody_waits_for_stops(writer, go_on):
    request = DemoRequest("ELF", writer, "", {}, {"steps": 2000})

    async def leave(frames):
        await anext(frames)
        await frames.aclose()
        go_on.set()

    with ThreadPoolExecutor(2) as threads:  # the browser's driver may have a loop in this thread
        threads.submit(asyncio.run, leave(cards_of([request], threads))).result()
    assert request.messages == ["Stopped."]


def test_the_command_says_what_to_install_and_that_a_port_is_taken(monkeypatch):
    monkeypatch.setattr("elf_lightning.commands.demo.find_spec", lambda _: None)
    assert "pip install '.[demo]'" in refusal("demo", "--weights", "a")
    monkeypatch.setattr("elf_lightning.commands.demo.find_spec", lambda _: True)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Choose another with --port" in refusal("demo", "--weights", "a", "--port", taken.getsockname()[1])
