# A frozen Gaussian table instead of the encoder.
extends: owt/elf_b
model:
  embedder: {class_path: GaussianTable}
