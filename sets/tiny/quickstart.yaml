# Every family on the quickstart's stories, and the distilled students.
seeds: [0, 1, 2]
flags: --evaluation.judge null --evaluation.num_samples 512  # the grammar's parser is the judge here
runs:
  elf:
    - fit --config quickstart
    - &few_steps "validate --evaluation.sweep '{steps: [1, 2, 4, 8, 16, 32]}'"
  ar: fit --config quickstart --config baselines/ar
  mdlm: [fit --config quickstart --config baselines/mdlm, *few_steps]
  duo: [fit --config quickstart --config baselines/duo, *few_steps]
  e2d2: fit --config quickstart --config baselines/e2d2
  flm: [fit --config quickstart --config baselines/flm, *few_steps]
  elf+pd: distill --weights @elf
  mdlm+sdtt: distill --weights @mdlm
  duo+dcd: distill --weights @duo
  fmlm: distill --weights @flm
