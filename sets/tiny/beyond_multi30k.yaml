# Each method that came after the paper, beside its own starting model, on multi30k/. Compare at equal passes.
# A post-training and its control spend the same operations. MMD's two stages get half each.
flags: >-
  --data.train multi30k/train.jsonl --data.validation multi30k/validation.jsonl
  --data.source_column translation.de --data.target_column translation.en
  --evaluation.num_samples 1014 --evaluation.every_n_steps null --evaluation.seeds [0,1,2]
  --evaluation.sweep '{steps: [1, 2, 4, 8]}'
runs:
  elf: fit --config pairs --config tiny
  elf+early_stop: validate --weights @elf --sampler.gamma 0 --sampler.early_stop 2
  elf+renoise: validate --weights @elf --sampler.rule renoise --sampler.early_stop 2
  elf+shift: validate --weights @elf --sampler.gamma 0 --sampler.time_shift 4
  elf+momentum: validate --weights @elf --sampler.momentum 0.7
  elf+probe: distill --config distill/probe --weights @elf
  elf+repetition: distill --config distill/repetition --weights @elf
  elf+mmd: distill --config distill/mmd --weights @elf --distill.max_steps 5000 --model.schedule.max_operations 3.0e+13
  elf+control: >-
    fit --weights @elf --trainer.max_steps 5000 --model.schedule.max_operations 6.0e+13
    --model.optimizer.lr 0.003 --model.optimizer.adam_lr 0.0009
  elf_ce: fit --config pairs --config laptop --data.length 56 --data.source_length 32
  relf: fit --config pairs --config baselines/relf --config tiny
  relf+momentum: validate --weights @relf --sampler.momentum 0.7
  relf+reflow: distill --weights @relf --distill.max_steps 5000 --model.schedule.max_operations 6.0e+13
  relf+control: >-
    fit --weights @relf --trainer.max_steps 5000 --model.schedule.max_operations 6.0e+13
    --model.optimizer.lr 0.003 --model.optimizer.adam_lr 0.0009 --sampler.gamma 0
