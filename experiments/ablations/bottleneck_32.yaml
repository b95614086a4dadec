# The inputs narrowed to 32 channels instead of 128.
extends: owt/elf_b
model:
  network: {bottleneck: 32}
