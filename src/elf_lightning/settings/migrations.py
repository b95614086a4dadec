"""A model's description in an earlier format, as today's. No other code knows those formats."""

from typing import Any

from elf_lightning.settings.mappings import Settings, lookup, merge, nest, select

FORMAT_VERSION = 3

# Defaults of format 1 that are written otherwise since.
_RESPELLED = {
    "model.class_path": (None, "ELF"),
    "model.objective.mask_token": (32099, None),
    "data.tokenizer": ("google-t5/t5-small", None),
    "trainer.enable_autolog_hparams": (False, True),
}
# Up to format 2, a file's conditions did not see these classes in a flag: each one's slot, and what else it decides.
_UNSEEN_BY_CONDITIONS = (
    ("model.optimizer", "AdamW", ["distill.lr"]),
    ("model.network.decoder", "SeparateDecoder", ["first_stage"]),
    ("model.embedder", "CorpusEncoder", ["first_stage"]),
)
# Up to format 2, no network had these settings, which `tiny` now turns on for some.
_NO_LOCALITY = {"model": {"network": {"neighbours": 0, "restart_positions": False}}}
# What ELF's part of `quickstart` has changed since format 2.
_OF_THE_QUICKSTART = (
    *("data.stories", "data.loss_rows", "trainer.max_steps", "trainer.val_check_interval"),
    *("sampler.time_grid", "sampler.steps", "evaluation.num_samples", "evaluation.sweep"),
)


def migrated(content: dict[str, Any], version: int) -> dict[str, Any]:
    for migration in (_from_format_1, _from_format_2)[max(version, 1) - 1 :]:
        content = migration(content)
    return content


def _from_format_1(content: dict[str, Any]) -> dict[str, Any]:
    """It knew one family, took the layout from the data's settings, and had neither prompts nor byte tokens."""
    settings = content["settings"]
    data, paper = settings["data"], {"paper_outputs": bool(lookup(settings, "evaluation.paper_system"))}
    is_pairs = data["class_path"] == "PairDataModule" or "source_length" in data
    length = data.get("length", 128 if is_pairs else 1024)
    source_length = (data.get("source_length") or length // 2) if is_pairs else 0
    filled_in: Settings = {"model": {"prompt_share": 0.0}}
    if "." not in data["class_path"]:  # a user's own DataModule need not take the new settings
        filled_in["data"] = {"format": 1, "lossless": False}
        settings = merge(settings, {"data": paper})
    if lookup(settings, "model.embedder.class_path") == "T5Encoder":
        settings = merge(settings, {"model": {"embedder": {"layer": None}}})
    for key, (then, now) in _RESPELLED.items():
        settings = merge(settings, nest(key, now)) if lookup(settings, key) == then else settings
    measured = content.pop("embedding_statistics") or []
    return content | {
        "settings": merge(settings, filled_in),
        "family": "ELF",
        "layout": {"length": length, "source_length": source_length} | paper,
        "measured": measured,
        "predates": filled_in,
        "release": "0.1.0",
    }


def _from_format_2(content: dict[str, Any]) -> dict[str, Any]:
    """It did not store its command. So the run keeps those settings that its command would not give again."""
    settings, held = content["settings"], content.pop("predates", {})
    if content["family"] in ("AR", "MDLM", "Duo", "E2D2", "FLM"):
        content, held = content | {"settings": merge(settings, _NO_LOCALITY)}, merge(held, _NO_LOCALITY)
    if content["family"] == "AR" and lookup(settings, "trainer.max_steps") == 640:  # `tiny` on pairs now takes fewer
        held = merge(held, select(settings, "trainer.max_steps"))
    is_first_stage = content["family"] == "SpanCorruption" or _uses(settings, "model.objective", "DecoderObjective")
    if content["family"] in ("ELF", "SpanCorruption") and _uses(settings, "data", "GrammarDataModule"):
        held = merge(held, select(settings, *(["data.stories"] if is_first_stage else _OF_THE_QUICKSTART)))
    keys = [key for slot, name, keys in _UNSEEN_BY_CONDITIONS if _uses(settings, slot, name) for key in (slot, *keys)]
    return content | {"command": {"settings": merge(held, {} if is_first_stage else select(settings, *keys))}}


def _uses(settings: Settings, slot: str, name: str) -> bool:
    return bool(lookup(settings, f"{slot}.class_path") == name)
