# An overlay for any pair model: elf validate --weights WEIGHTS --config ablations/source_guidance
evaluation:
  sweep: {source_guidance: [1.0, 1.5, 2.0, 3.0, 4.0]}
