# The inputs narrowed to 512 channels instead of 128.
extends: owt/elf_b
model:
  network: {bottleneck: 512}
