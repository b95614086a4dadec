"""Pretraining an encoder on the corpus by T5's span corruption, and the embedder that ELF then uses it as."""

from elf_lightning.families.span_corruption.embedder import CorpusEncoder
from elf_lightning.families.span_corruption.family import SpanCorruptionFamily

__all__ = ["CorpusEncoder", "SpanCorruptionFamily"]
