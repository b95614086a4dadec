# Another T5-family encoder, by hub name or folder. Its mean and spread are measured.
extends: owt/elf_b
model:
  embedder: {name: google-t5/t5-base}
