# Every family on Multi30k's German and English captions, which it reads from the folder multi30k/.
flags: >-
  --data.train multi30k/train.jsonl --data.validation multi30k/validation.jsonl
  --data.source_column translation.de --data.target_column translation.en
  --evaluation.num_samples 1014 --evaluation.every_n_steps null
runs:
  elf: "fit --config pairs --config tiny --evaluation.sweep '{steps: [1, 2, 4]}'"
  elf+pd: "distill --weights @elf --distill.sweep '{steps: [1, 2, 4]}'"
  elf_ce: "fit --config pairs --config laptop --data.length 56 --data.source_length 32 --evaluation.sweep '{steps: [1, 2, 4]}'"
  ar: fit --config pairs --config baselines/ar --config tiny
  mdlm: "fit --config pairs --config baselines/mdlm --config tiny --evaluation.sweep '{steps: [1, 2]}'"
  mdlm+sdtt: "distill --weights @mdlm --distill.sweep '{steps: [1, 2, 4, 8], rule: [ancestral], block_size: [0]}'"
  duo: "fit --config pairs --config baselines/duo --config tiny --evaluation.sweep '{steps: [1, 3]}'"
  duo+dcd: "distill --weights @duo --distill.sweep '{steps: [1, 3, 7]}'"
  e2d2: "fit --config pairs --config baselines/e2d2 --config tiny --evaluation.sweep '{steps: [1, 2]}'"
  flm: "fit --config pairs --config baselines/flm --config tiny --evaluation.sweep '{steps: [1, 2, 4]}'"
  fmlm: "distill --weights @flm --distill.sweep '{steps: [1, 2, 4]}'"
