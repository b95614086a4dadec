# ELF, ELF-CE and AR by their CPU recipes, but at ELF-B's width, for three minutes each on a GPU. It reads multi30k/.
# A run that the clock ends has no decay, and compiling would use up much of its time. The rates are not tuned.
flags: >-
  --data.train multi30k/train.jsonl --data.validation multi30k/validation.jsonl
  --data.source_column translation.de --data.target_column translation.en
  --data.length 56 --data.source_length 32 --data.batch_size 128
  --model.network.width 768 --model.network.heads 12 --model.micro_batch_size null --model.compile false
  --model.optimizer.lr 0.005 --model.optimizer.adam_lr 0.002
  --model.schedule.decay_share 0 --model.schedule.max_operations null
  --trainer.max_time 00:00:03:00 --trainer.max_steps 1000000 --trainer.max_epochs null --trainer.devices 1
  --trainer.val_check_interval 1000 --trainer.log_every_n_steps 50 --checkpoints.every_n_steps 1000000
  --evaluation.num_samples 1014 --evaluation.every_n_steps null
runs:
  elf: "fit --config pairs --config tiny --evaluation.sweep '{steps: [1, 2, 4]}'"
  elf_ce: "fit --config pairs --config laptop --evaluation.sweep '{steps: [1, 2, 4]}'"
  ar: fit --config pairs --config baselines/ar --config tiny
