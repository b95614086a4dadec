# An encoder of T5-small's shape, pretrained on the corpus by span corruption. One command trains both stages.
extends: owt/elf_b
model:
  embedder: {class_path: CorpusEncoder}
