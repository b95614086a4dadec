# An overlay: the whole job in seconds. It shows that everything runs, and learns nothing.
model:
  network: {depth: 1, width: 32, heads: 2, control_tokens: 1}
  schedule: {warmup_steps: 2, decay_share: 0.0}
  vocabulary: corpus
  embedding_cache_gb: 0
data: {batch_size: 5, length: 32, loss_rows: 5}
ema: {warmup: true}
trainer: {max_steps: 4, max_epochs: null, val_check_interval: 4, log_every_n_steps: 1}
sampler: {steps: 2}
evaluation: {every_n_steps: null, num_samples: 3, sweep: {guidance: [1.0, 3.0]}, paper_system: null}
distill: {max_steps: 2, max_epochs: null, teacher_steps: 16, warmup_steps: 1, decay_share: 0.0, num_samples: null, sweep: {steps: [1, 2]}}
when:
  TextDataModule:
    evaluation: {judge: openai-community/gpt2, test_samples: 3}
  GrammarDataModule:
    data: {stories: 100}
    evaluation: {test_samples: 3}
  PairDataModule:
    data: {source_length: 16}
  Muon:
    model:
      optimizer: {lr: 0.02, adam_lr: 0.0005}  # else the biases drown the noise, and all samples are the same
    distill: {lr: 0.003}
  SeparateDecoder:
    model:
      network:
        decoder: {depth: 1, width: 32, heads: 2}
    first_stage:
      trainer: {max_steps: 3, max_epochs: null}
