# An overlay: the whole job in seconds. It shows that everything runs, and learns nothing.
family_part: smoke
model:
  schedule: {warmup_steps: 2, decay_share: 0.0}
  vocabulary: corpus
data: {batch_size: 5, length: 32, loss_rows: 5}
ema: {warmup: true}
trainer: {max_steps: 4, max_epochs: null, val_check_interval: 4, log_every_n_steps: 1}
evaluation: {every_n_steps: null, num_samples: 3, paper_system: null}
distill: {max_steps: 2, max_epochs: null, warmup_steps: 1, decay_share: 0.0, num_samples: null}
when:
  TextDataModule:
    evaluation: {judge: openai-community/gpt2, test_samples: 3}
  GrammarDataModule:
    data: {stories: 100}
    evaluation: {test_samples: 3}
  PairDataModule:
    data: {source_length: 16}
  SudokuDataModule:
    data: {size: 4, puzzles: 20, hold_out: 5, length: null, source_length: null}
  Muon:
    model:
      optimizer: {lr: 0.02, adam_lr: 0.0005}  # else the biases drown the noise, and all samples are the same
    distill: {lr: 0.003}
