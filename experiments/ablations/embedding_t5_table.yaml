# T5's frozen token table instead of its encoder.
extends: owt/elf_b
model:
  embedder: {class_path: T5TokenTable}
