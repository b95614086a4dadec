# Source guidance, for a pair model: elf validate --config ablations/source_guidance --weights WEIGHTS
extends: wmt14/elf_b
evaluation:
  sweep: {source_guidance: [1.0, 1.5, 2.0, 3.0, 4.0]}
