# Describes the authors' released ELF-B+PD, with the sampler of its headline figure.
extends: distill/owt_elf_b
sampler: {steps: 8, gamma: 1.5, guidance: 2.5}
evaluation:
  paper_system: ELF-B+PD
  sweep: ${distill.sweep}
