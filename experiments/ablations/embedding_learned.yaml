# A learned table, tied to the unembedding, instead of the encoder.
extends: owt/elf_b
model:
  embedder: {class_path: LearnedTable}
