"""The demo's page on Gradio, and its server, which only this machine can reach."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal, get_args, get_origin

import gradio as gr
import uvicorn
from docstring_parser import parse
from fastapi import FastAPI
from fastapi.middleware.trustedhost import TrustedHostMiddleware

from elf_lightning.core.sampling import BaseSampler
from elf_lightning.inference.pipeline import Pipeline
from elf_lightning.inference.views.demo_requests import DemoRequest, cards_of
from elf_lightning.inference.views.page import asset, card
from elf_lightning.runtime.limits import DEMO_REQUESTS
from elf_lightning.settings.classes import parameters

Models = Sequence[tuple[str, Pipeline]]
# The browser itself then refuses any request to another host, whatever a later Gradio puts into its page.
_POLICY = "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:; frame-ancestors 'none'"
_STYLE = """
.elf-output .html-container { padding: 0; }
.elf-message { margin: 8px 0 0; padding: 8px 12px; border-radius: 8px; background: #e5484d26; overflow-wrap: anywhere; }
"""


class _Server(uvicorn.Server):
    async def shutdown(self, *arguments: Any, **options: Any) -> None:
        # An open page holds a stream, and cutting that would be logged with a traceback.
        logging.getLogger("uvicorn.error").setLevel(logging.CRITICAL)
        await super().shutdown(*arguments, **options)


def server(models: Models) -> uvicorn.Server:
    """It serves on the sockets that its `run` is given. Gradio's `launch`, which can open a tunnel, is never called."""
    app = FastAPI(openapi_url=None)
    # A stranger's page can point a name of its own at this machine, and would then be of the same origin.
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])

    @app.middleware("http")
    async def with_policy(request: Any, respond: Callable[[Any], Awaitable[Any]]) -> Any:
        response = await respond(request)
        response.headers["Content-Security-Policy"] = _POLICY
        return response

    theme = gr.themes.Base(font=["system-ui", "sans-serif"], font_mono=["ui-monospace", "monospace"])  # no web fonts
    gr.mount_gradio_app(
        app,
        _page(models),
        "/",
        theme=theme.set(block_info_text_color="*neutral_500"),
        css=asset("cards.css") + _STYLE,
        footer_links=[],
        max_file_size=1,
        run_history=False,
        enable_monitoring=False,
        ssr_mode=False,
        mcp_server=False,
        pwa=False,
    )
    return _Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=1))


def _page(models: Models) -> gr.Blocks:
    kinds = dict.fromkeys("source" if pipeline.layout.has_source else "prompt" for _, pipeline in models)
    hint = "A text to continue, or nothing. <gap:3> in it is filled with 3 tokens." if "prompt" in kinds else None
    length, worker = max(pipeline.layout.length for _, pipeline in models), ThreadPoolExecutor(1)
    for title, pipeline in models:  # one step loads any encoder, which the first request's seconds would include
        worker.submit(DemoRequest(title, pipeline, "a", {"max_tokens": 1}, {}, is_stopped=True).run).result()
    with gr.Blocks(title="elf demo", analytics_enabled=False) as page:
        text = gr.Textbox(label=" or ".join(kinds).capitalize(), placeholder=hint, autofocus=True, max_lines=8)
        with gr.Row(equal_height=True):
            defaults = {"seed": 0, "max_tokens": length}
            options = {name: gr.Number(value, label=name, min_width=120) for name, value in defaults.items()}
        with gr.Row():
            start, stop = gr.Button("Generate", variant="primary", min_width=120), gr.Button("Stop", min_width=120)
        cards, controls = [], []
        with gr.Row():
            for title, _ in models:
                with gr.Column(min_width=300):
                    cards.append(gr.HTML(card(title, "", ""), elem_classes="elf-output"))
        with gr.Row():
            for number, (_, pipeline) in enumerate(models, 1):
                label = "Sampler" + f" of model {number}, {pipeline.family.name}" * (len(models) > 1)
                with gr.Column(min_width=300), gr.Accordion(label), gr.Row():
                    controls.append(dict(_controls(pipeline.sampler)))

        async def generate(entered: dict[Any, Any]) -> AsyncIterator[dict[Any, str]]:
            def values(named: dict[str, Any]) -> dict[str, Any]:
                return {name: entered[control] for name, control in named.items()}

            requests = [
                DemoRequest(title, pipeline, entered[text] or "", values(options), values(settings))
                for (title, pipeline), settings in zip(models, controls, strict=True)
            ]
            async for frame in cards_of(requests, worker):
                yield dict(zip(cards, frame, strict=True))

        inputs = {text, *(control for named in (options, *controls) for control in named.values())}
        running = gr.on([start.click, text.submit], generate, inputs, cards, show_progress="hidden")
        stop.click(None, cancels=running)
    # Half of the requests wait at the worker, where their cards say so, and the others in Gradio's queue.
    return page.queue(max_size=DEMO_REQUESTS // 2, default_concurrency_limit=DEMO_REQUESTS // 2, api_open=False)


def _controls(sampler: BaseSampler) -> Iterator[tuple[str, Any]]:
    """One for each of the sampler's settings, at the model's own value and with its line of the docstring."""
    docstrings = (parse(vars(cls).get("__doc__") or "") for cls in reversed(type(sampler).__mro__))
    meanings = {argument.arg_name: argument.description for docstring in docstrings for argument in docstring.params}
    for name, setting in sorted(parameters(type(sampler)).items(), key=lambda item: item[0] != "steps"):
        value = getattr(sampler, name)
        shared: dict[str, Any] = {"label": name, "info": " ".join((meanings.get(name) or "").split()), "min_width": 180}
        if get_origin(setting.kind) is Literal:
            yield name, gr.Radio(list(get_args(setting.kind)), value=value, **shared)
        elif isinstance(value, bool):
            yield name, gr.Checkbox(value, **shared)
        elif value is None or isinstance(value, str):  # an empty Number would send 0
            yield name, gr.Textbox(value, **shared)
        else:
            yield name, gr.Number(value, step=1 if setting.kind is int else 0.1, **shared)
