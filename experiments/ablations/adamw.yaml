# AdamW instead of Muon.
extends: owt/elf_b
model:
  optimizer: {class_path: AdamW, lr: 1.0e-4, beta1: 0.9, beta2: 0.95}
