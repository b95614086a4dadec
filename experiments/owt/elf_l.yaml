extends: owt/elf_m
model:
  network: {depth: 32, width: 1280, heads: 16}
trainer: {max_epochs: 3}
evaluation: {paper_system: ELF-L}
