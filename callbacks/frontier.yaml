# The paper's frontier: 64 SDE steps over the guidance scale.
extends: callbacks/gen_ppl
evaluation:
  sweep: {steps: [64], gamma: [1.0], guidance: [0.5, 1.0, 1.5, 2.0, 3.0]}
