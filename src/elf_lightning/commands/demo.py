"""`elf demo`: try models in a browser."""

import os
import socket
from collections.abc import Sequence
from importlib.util import find_spec

from elf_lightning.commands import quiet_transformers
from elf_lightning.commands.parser import CommandParser
from elf_lightning.runtime.errors import ElfError, require, require_within
from elf_lightning.runtime.limits import DEMO_MODELS


def parser(command: str) -> CommandParser:
    parser = CommandParser(command, "Serve a page to this machine only. Several --weights are shown side by side.")
    parser.add_weights(action="append")
    add = parser.add_argument
    add("--port", type=int, default=7860, help="At 0, any that is free.")
    add("--device", help="Such as cpu or cuda:1. Default: a GPU if there is one.")
    add("--raw_weights", action="store_true", help="Use the raw weights instead of the EMA.")
    return parser


def main(command: str, arguments: Sequence[str]) -> None:
    options, _ = parser(command).read(arguments)
    require(
        find_spec("gradio"),
        "elf demo needs Gradio, which is the extra 'demo'. In the clone of elf-lightning, run: pip install '.[demo]'",
    )
    require(len(options.weights) <= DEMO_MODELS, f"The demo shows at most {DEMO_MODELS} models.")
    require_within(0, 65535, port=options.port)
    try:
        listener = socket.create_server(("127.0.0.1", options.port))
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise ElfError(f"Cannot listen on port {options.port}: {cause}. Choose another with --port.") from error
    with listener:
        os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"  # some of Gradio's parts ask only this
        from elf_lightning.inference.pipeline import Pipeline
        from elf_lightning.inference.views.demo import server

        quiet_transformers()
        models = []
        for weights in options.weights:
            pipeline = Pipeline.from_pretrained(weights, options.config, options.device, options.raw_weights)
            models.append((f"{pipeline.family.name}: {weights}", pipeline))
        demo = server(models)
        print(f"Open http://127.0.0.1:{listener.getsockname()[1]} in a browser. Ctrl+C ends the demo.", flush=True)
        demo.run([listener])
