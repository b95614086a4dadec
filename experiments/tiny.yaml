# An overlay: a model that learns on a laptop's CPU in minutes.
model:
  network: {depth: 3, width: 192, heads: 4, control_tokens: 1}
  schedule: {warmup_steps: 30, decay_share: 0.4}
  vocabulary: corpus
  embedding_cache_gb: 2
data: {batch_size: 60, loss_rows: 240}
sampler: {time_grid: uniform}  # a weak model needs the late steps that the logit-normal grid leaves out
ema: {warmup: true}
trainer: {max_steps: 1300, max_epochs: null, val_check_interval: 100, log_every_n_steps: 10}
checkpoints: {every_n_steps: 250}
evaluation: {every_n_steps: 450, num_samples: 128, paper_system: null}
distill: {max_steps: 160, max_epochs: null, teacher_steps: 32, warmup_steps: 10, decay_share: 0.9}
when:
  TextDataModule:
    data: {length: 48}
    evaluation:
      judge: openai-community/gpt2
      sweep: {guidance: [0.5, 1.0, 3.0]}
  PairDataModule:
    data: {length: 56, source_length: 32}
    trainer: {max_steps: 2400, val_check_interval: 300}
    sampler: {steps: 16, gamma: 4.0}
    evaluation: {every_n_steps: 1200, num_samples: 256, sweep: {source_guidance: [1.0, 2.0]}}
  Muon:
    model:
      optimizer: {lr: 0.01, adam_lr: 0.003, adam_for_unembedding: true}
    distill: {lr: 0.003}
  AdamW:
    model:
      optimizer: {lr: 0.003}
    distill: {lr: 0.001}
  SeparateDecoder:
    model:
      network:
        decoder: {depth: 2, width: 192, heads: 4}
    first_stage:
      model:
        optimizer: {lr: 0.003}
      trainer: {max_steps: 300, max_epochs: null}
