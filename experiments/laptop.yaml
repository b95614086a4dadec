# An overlay: the best flow model that we have for a CPU. It is ELF-CE, and trains for up to about half an hour on one core.
extends: elf_ce
family_part: laptop
model:
  schedule: {warmup_steps: 30, decay_share: 0.8, max_operations: 7.2e+13}
  vocabulary: corpus
  micro_batch_size: 32  # rows are packed, so their unused positions take no memory
data: {batch_size: 32, loss_rows: 128, lossless: true}
ema: {decay: 0.99, warmup: true}
trainer: {max_steps: 5000, max_epochs: 10, val_check_interval: 100, log_every_n_steps: 10}
checkpoints: {every_n_steps: 250}
evaluation: {every_n_steps: null, num_samples: 128, paper_system: null}
when:
  TextDataModule:
    model:
      schedule: {max_operations: 3.6e+13}
    data: {length: 48, batch_size: 16}
    evaluation: {judge: openai-community/gpt2}
  PairDataModule:
    evaluation: {num_samples: 256}
  SudokuDataModule:
    model:
      schedule: {max_operations: 5.0e+12}
    data: {size: 6, puzzles: 50000}
  Muon:
    model:
      optimizer: {lr: 0.012, adam_lr: 0.008, adam_for_unembedding: true}
  AdamW:
    model:
      optimizer: {lr: 0.003}
