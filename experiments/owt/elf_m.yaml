extends: owt/elf_b
model:
  network: {depth: 24, width: 1056, heads: 16}
  micro_batch_size: 16
trainer: {max_epochs: 4}
sampler: {steps: 64, gamma: 1.0}  # the paper samples its larger models in 64 steps only
evaluation: {paper_system: ELF-M}
