# adaLN-Zero instead of control tokens.
extends: owt/elf_b
model:
  network:
    conditioning: {class_path: AdaLNZero}
