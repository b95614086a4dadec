# An overlay with the sampler's axes, for any model: elf validate --weights WEIGHTS --config ablations/sampler
evaluation:
  sweep:
    - {steps: [8, 16, 32, 64], gamma: [0.0], time_grid: [logit_normal, uniform]}
    - {steps: [8, 16, 32, 64], gamma: [0.5, 1.0, 1.5, 2.0]}
