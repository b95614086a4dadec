"""What a run on pairs inherits from the text model that it starts from."""

from elf_lightning.core.family import Family
from elf_lightning.settings.mappings import Settings, leaves, lookup, merge, select, without
from elf_lightning.settings.recipe import overlays

_FOR_ANY_TASK = (
    *(f"data.{name}" for name in ("batch_size", "loss_rows", "tokenizer", "cache_dir", "workers")),
    *(f"evaluation.{name}" for name in ("every_n_steps", "num_samples", "seeds", "batch_size")),
)


def inherited_by_pairs(stored: Settings, family: type[Family]) -> Settings:
    """The model and how it trains. How it read, sampled and scored text is left behind, as is its part for text."""
    for_text = leaves(overlays(family)[1].get("text") or {})
    unchanged = [key for key, value in for_text if lookup(stored, key) == value]
    general = without(stored, "data", "sampler", "evaluation", "distill", *unchanged)
    return merge(general, {"data": {"class_path": "PairDataModule"}}, select(stored, *_FOR_ANY_TASK))
