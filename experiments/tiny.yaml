# An overlay: a model that learns on a laptop's CPU in minutes.
family_part: tiny
model:
  schedule: {warmup_steps: 30, decay_share: 0.4}
  vocabulary: corpus
data: {batch_size: 60, loss_rows: 240, lossless: true}  # also over one of the paper's experiments
ema: {warmup: true}
trainer: {max_steps: 1300, max_epochs: null, val_check_interval: 100, log_every_n_steps: 10}
checkpoints: {every_n_steps: 250}
evaluation: {every_n_steps: 450, num_samples: 128, paper_system: null}
distill: {max_steps: 160, max_epochs: null, warmup_steps: 10, decay_share: 0.9}
when:
  TextDataModule:
    data: {length: 48}
    evaluation: {judge: openai-community/gpt2}
  PairDataModule:
    data: {length: 56, source_length: 32}
    trainer: {max_steps: 2400, val_check_interval: 300}
    evaluation: {every_n_steps: 1200, num_samples: 256}
  InstructionDataModule:
    data: {length: 128, source_length: 64}
  SudokuDataModule:
    data: {size: 6, puzzles: 50000, length: null, source_length: null}
  Muon:
    model:
      optimizer: {lr: 0.01, adam_lr: 0.003, adam_for_unembedding: true}
    distill: {lr: 0.003}
  AdamW:
    model:
      optimizer: {lr: 0.003}
    distill: {lr: 0.001}
