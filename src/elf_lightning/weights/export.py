"""Writing a model as a folder that can be uploaded to the hub as it is."""

from dataclasses import asdict, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from safetensors.torch import save

from elf_lightning import __version__
from elf_lightning.core.family import Family
from elf_lightning.core.network import TokenNetwork
from elf_lightning.core.sampling import BaseSampler
from elf_lightning.data.layout import Layout
from elf_lightning.runtime.atomic import publish_folder
from elf_lightning.runtime.errors import require
from elf_lightning.settings.command import TRAINER_SETTINGS
from elf_lightning.settings.mappings import Settings, leaves, lookup, merge, select, without
from elf_lightning.settings.slots import describe
from elf_lightning.weights.description import Description, without_own_metrics
from elf_lightning.weights.model import Weights, settings_of

CONFIG, TENSORS, TOKENIZER = "config.json", "model.safetensors", "tokenizer.json"


def export(
    weights: Weights, family: Family, network: TokenNetwork, sampler: BaseSampler, layout: Layout, folder: Path
) -> None:
    """The folder appears whole or not at all, and never in the place of anything."""
    require(
        not folder.exists() or (folder.is_dir() and not any(folder.iterdir())),
        f"{folder} already exists. Name a new folder with --output.",
    )
    model = without(settings_of(family), *family.training_only)
    settings = merge(weights.description.settings, {"model": model}) | {"sampler": describe(sampler, family.Sampler)}
    facts = {"layout": asdict(layout), "measured": family.measured(), "data_digest": None, "release": __version__}
    command = weights.description.command  # its settings name the data, also those of a first stage
    command = replace(command, settings=select(command.with_settings({}).settings, "model"))
    description = replace(weights.description, settings=_shareable(settings), command=command, **facts)  # type: ignore[arg-type]
    tensors = {name: tensor.contiguous() for name, tensor in (network.state_dict() | family.frozen_tensors()).items()}
    folder.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=f".{folder.name}.", dir=folder.parent) as temporary:
        unfinished = Path(temporary, "content")  # the temporary folder itself is closed to other users
        unfinished.mkdir()
        (unfinished / TENSORS).write_bytes(save(tensors, metadata={"format": "pt"}))
        (unfinished / CONFIG).write_text(description.to_json() + "\n", encoding="utf-8")
        (unfinished / TOKENIZER).write_text(weights.tokenizer.definition, encoding="utf-8")
        (unfinished / "README.md").write_text(_model_card(description, layout, network), encoding="utf-8")
        publish_folder(unfinished, folder)


def _shareable(settings: Settings) -> Settings:
    """Without what says where the exporter's data lay. Only a local encoder's path stays: sampling needs it."""
    shared = select(settings, "seed", "model", "data", "sampler", "evaluation", "distill", *TRAINER_SETTINGS)
    public: tuple[str, ...] = ("class_path", "_column")
    if lookup(settings, "evaluation.paper_system"):  # the paper's sets go by their hub names, with a revision
        public += tuple(name for name, value in shared["data"].items() if "@" in str(value) and not _is_path(value))
    private = {
        name: None for name, value in shared["data"].items() if isinstance(value, str) and not name.endswith(public)
    }
    private |= {name: None for name in ("train", "validation", "test") if isinstance(shared["data"].get(name), list)}
    if _is_path(lookup(shared, "evaluation.fidelity_judge")):
        shared = without(shared, "evaluation.fidelity", "evaluation.fidelity_judge")
    judge = {"judge": None} if _is_path(lookup(shared, "evaluation.judge")) else {}
    return without_own_metrics(merge(shared, {"data": private, "evaluation": judge}))


def _is_path(value: object) -> bool:
    return isinstance(value, str) and (Path(value).expanduser().is_absolute() or Path(value).exists())


def _model_card(description: Description, layout: Layout, network: TokenNetwork) -> str:
    def listed(key: str) -> str:
        settings = leaves(lookup(description.settings, key) or {})
        return ", ".join(f"{name} {value}" for name, value in settings if isinstance(value, int | float))

    facts = {
        "Task": "a target from a source" if layout.has_source else "text, with or without a prompt",
        "Parameters": f"{sum(p.numel() for p in network.parameters()):,}",
        "Network": listed("model.network"),
        "Row": f"{layout.length} tokens",
        "Training steps": f"{description.step:,}",
        "Default sampler": listed("sampler"),
    }
    if layout.has_source:
        facts["Longest source"] = f"{layout.source_length} tokens; a longer one is cut"
    if description.student and description.student["steps"]:
        facts["Distilled to"] = f"{int(description.student['steps'])} steps"
    table = "\n".join(f"| {name} | {value} |" for name, value in facts.items())
    return f"""---
library_name: elf-lightning
pipeline_tag: text-generation
tags: [elf-lightning]
---

# A text model of the {description.family} family

The averaged weights of a model, exported by elf-lightning {description.release}. `config.json` holds its settings.

| | |
|---|---|
{table}

```python
from elf_lightning import Pipeline

pipeline = Pipeline.from_pretrained("FOLDER_OR_HUB_NAME")
print(pipeline({'["Your source text."]' if layout.has_source else "num_samples=4"}))
```
"""
