# Every family on Multi30k's German and English captions, which it reads from the folder multi30k/.
flags: >-
  --data.train multi30k/train.jsonl --data.validation multi30k/validation.jsonl
  --data.source_column translation.de --data.target_column translation.en --evaluation.num_samples 1014
runs:
  elf:
    - fit --config pairs --config tiny
    - &few_steps "validate --evaluation.sweep '{steps: [1, 2, 4, 8, 16]}'"
  ar: fit --config pairs --config baselines/ar --config tiny
  mdlm:
    - fit --config pairs --config baselines/mdlm --config tiny
    - "validate --evaluation.sweep '{steps: [1, 2, 4, 8, 16], rule: [ancestral], block_size: [0]}'"
  duo: [fit --config pairs --config baselines/duo --config tiny, *few_steps]
  e2d2: fit --config pairs --config baselines/e2d2 --config tiny
  flm: [fit --config pairs --config baselines/flm --config tiny, *few_steps]
  elf+pd: distill --weights @elf
  mdlm+sdtt: distill --weights @mdlm
  duo+dcd: distill --weights @duo
  fmlm: distill --weights @flm
