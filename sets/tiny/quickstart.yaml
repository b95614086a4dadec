# Every family on the quickstart's stories, and the distilled students.
seeds: [0, 1, 2]
flags: --evaluation.judge null  # the grammar's parser is the judge here
runs:
  elf: "fit --config quickstart_long --evaluation.sweep '{steps: [1, 2, 4, 8, 16]}'"
  elf+pd: distill --weights @elf --distill.num_samples 256
  ar: fit --config quickstart --config baselines/ar
  mdlm: "fit --config quickstart --config baselines/mdlm --evaluation.sweep '{steps: [1, 2, 4, 8, 16, 32]}'"
  mdlm+sdtt: distill --weights @mdlm --distill.num_samples 256
  duo: "fit --config quickstart --config baselines/duo --evaluation.sweep '{steps: [1, 3, 7, 15]}'"
  duo+dcd: distill --weights @duo --distill.num_samples 256
  e2d2: fit --config quickstart --config baselines/e2d2
  flm: "fit --config quickstart --config baselines/flm --evaluation.sweep '{steps: [1, 2, 4, 8]}'"
  fmlm: distill --weights @flm --distill.num_samples 256
