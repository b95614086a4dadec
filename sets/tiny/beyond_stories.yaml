# Each method that came after the paper, beside its own starting model, on tinystories.jsonl. Compare at matched entropy.
# A post-training and its control spend the same operations. MMD's two stages get half each.
flags: --data.train tinystories.jsonl --evaluation.every_n_steps null --evaluation.seeds [0,1,2]
runs:
  elf: fit --config text --config tiny
  elf+early_stop: validate --weights @elf --sampler.gamma 0 --sampler.early_stop 2
  elf+renoise: validate --weights @elf --sampler.rule renoise --sampler.early_stop 2
  elf+shift: validate --weights @elf --sampler.gamma 0 --sampler.time_shift 4
  elf+momentum: validate --weights @elf --sampler.momentum 0.7
  elf+probe: distill --config distill/probe --weights @elf
  elf+repetition: distill --config distill/repetition --weights @elf
  elf+mmd: distill --config distill/mmd --weights @elf --distill.max_steps 5000 --model.schedule.max_operations 2.0e+13
  elf+control: >-
    fit --weights @elf --trainer.max_steps 5000 --model.schedule.max_operations 4.0e+13
    --model.optimizer.lr 0.003 --model.optimizer.adam_lr 0.0009
    --evaluation.sweep '{steps: [1, 2, 4, 8, 32], guidance: [1.0, 3.0]}'
  elf_ce: fit --config text --config laptop
  relf: fit --config text --config baselines/relf --config tiny
  relf+momentum: "validate --weights @relf --sampler.gamma 0 --sampler.guidance 1 --evaluation.sweep '{momentum: [0.3, 0.7, 1.5]}'"
  relf+reflow: distill --weights @relf --distill.max_steps 5000 --model.schedule.max_operations 4.0e+13
  relf+control: >-
    fit --weights @relf --trainer.max_steps 5000 --model.schedule.max_operations 4.0e+13
    --model.optimizer.lr 0.003 --model.optimizer.adam_lr 0.0009
    --sampler.gamma 0 --evaluation.sweep '{steps: [1, 2, 4, 8, 16]}'
