"""Writing a model as a folder that can be uploaded to the hub as it is."""

import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

from safetensors.torch import save

from elf_lightning.data.layout import Layout
from elf_lightning.errors import require
from elf_lightning.flow import Sampler
from elf_lightning.networks import Network
from elf_lightning.settings import Settings, merge, select
from elf_lightning.weights.model import Description, Weights

CONFIG, TENSORS, TOKENIZER = "config.json", "model.safetensors", "tokenizer.json"
#: The trainer's settings that belong to the experiment, not to the machine that ran it.
TRAINER_SETTINGS = tuple(f"trainer.{k}" for k in ("max_steps", "max_epochs", "val_check_interval", "log_every_n_steps"))


def export(weights: Weights, settings: Settings, network: Network, folder: Path) -> None:
    """The folder appears whole or not at all, and never in the place of anything."""
    require(
        not folder.exists() or (folder.is_dir() and not any(folder.iterdir())),
        f"{folder} already exists. Name a new folder with --output.",
    )
    description = replace(weights.description, settings=_shareable(settings), data_digest=None)
    folder.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=f".{folder.name}.", dir=folder.parent))
    try:
        (unfinished := scratch / "export").mkdir()
        (unfinished / TENSORS).write_bytes(save(network.state_dict(), metadata={"format": "pt"}))
        (unfinished / CONFIG).write_text(description.to_json() + "\n", encoding="utf-8")
        (unfinished / TOKENIZER).write_text(weights.tokenizer.definition, encoding="utf-8")
        (unfinished / "README.md").write_text(_model_card(description, network), encoding="utf-8")
        unfinished.replace(folder)
    finally:
        shutil.rmtree(scratch)


def _shareable(settings: Settings) -> Settings:
    """Without the paths of the exporter's machine. Only a local encoder's stays: a pair model needs it."""
    kept = select(settings, "seed", "model", "data", "sampler", "evaluation", "distill", *TRAINER_SETTINGS)
    for section in "data", "evaluation":
        private = {k: None for k, v in kept.get(section, {}).items() if isinstance(v, str) and Path(v).is_absolute()}
        kept = merge(kept, {section: private})
    return merge(kept, {"data": {"tokenizer": TOKENIZER}}) if kept["data"].get("tokenizer", "") is None else kept


def _model_card(description: Description, network: Network) -> str:
    layout, shape = Layout.of(description.settings["data"]), network.architecture
    sampler = Sampler(**description.settings.get("sampler", {}))
    facts = {
        "Task": "a target from a source" if layout.has_source else "unconditional text",
        "Parameters": f"{sum(p.numel() for p in network.parameters()):,}",
        "Network": f"depth {shape.depth}, width {shape.width}, {shape.heads} heads",
        "Longest output": f"{layout.output_length} tokens",
        "Training steps": f"{description.step:,}",
        "Default sampler": f"{sampler.steps} steps, gamma {sampler.gamma}, guidance {sampler.guidance}",
    }
    if layout.has_source:
        facts["Longest source"] = f"{layout.source_length} tokens; a longer one is cut"
    if description.student:
        facts["Distilled to"] = f"{int(description.student['steps'])} steps"
    table = "\n".join(f"| {name} | {value} |" for name, value in facts.items())
    return f"""---
library_name: elf-lightning
pipeline_tag: text-generation
tags: [elf, diffusion, flow-matching]
---

# An ELF text diffusion model

The averaged weights of an Embedded Language Flows model ([Hu et al., 2026](https://arxiv.org/abs/2605.10938)),
exported by elf-lightning. `config.json` holds its settings.

| | |
|---|---|
{table}

```python
from elf_lightning import Pipeline

pipeline = Pipeline.from_pretrained("FOLDER_OR_HUB_NAME")
print(pipeline({'["Your source text."]' if layout.has_source else "num_samples=4"}))
```
"""
