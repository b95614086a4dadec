# Every family on the quickstart's stories, and the distilled students.
seeds: [0, 1, 2]
flags: --evaluation.judge null  # the parser is the better judge here, and students are scored without one
runs:
  elf: fit --config quickstart
  ar: fit --config quickstart --config baselines/ar
  mdlm: fit --config quickstart --config baselines/mdlm
  duo: fit --config quickstart --config baselines/duo
  e2d2: fit --config quickstart --config baselines/e2d2
  flm: fit --config quickstart --config baselines/flm
  elf+pd: distill --weights @elf
  mdlm+sdtt: distill --weights @mdlm
  duo+dcd: distill --weights @duo
  fmlm: distill --weights @flm
