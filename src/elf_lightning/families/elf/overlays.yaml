# ELF's own part of each shared experiment. It applies right after that experiment's file.
text:
  model: {prompt_share: 0.3}
  sampler: {source_guidance: 2.0}  # it applies only where there is a prompt
  evaluation:
    sweep: {guidance: [0.5, 1.0, 1.5, 2.0, 3.0]}
  distill: {gamma: 1.5, guidance: 2.5}

pairs:
  model:
    objective: {decode_noise_scale: 1.0}
  sampler: {steps: 64, gamma: 0.0, guidance: 1.0, source_guidance: 2.0}

gsm8k:
  model:
    embedder: {class_path: T5Encoder, name: Qwen/Qwen3-0.6B-Base, layer: 20}
    objective: {drop_source_share: 0.0}
  sampler: {steps: 63, early_stop: 8, guidance: 3.0, source_guidance: 1.0}  # 64 passes

sudoku:
  model:
    embedder: {class_path: GaussianTable, width: 128}  # T5's tokens hold several digits

tiny:
  model:
    network: {depth: 3, width: 192, heads: 4, control_tokens: 1}
    embedding_cache_gb: 2
  sampler: {time_grid: uniform}  # a weak model needs the late steps that the logit-normal grid leaves out
  distill: {teacher_steps: 32}
  when:
    TextDataModule:
      evaluation:
        sweep: {guidance: [0.5, 1.0, 3.0]}
    PairDataModule:
      sampler: {steps: 16, gamma: 4.0}
      evaluation:
        sweep: {source_guidance: [1.0, 2.0]}
    SeparateDecoder:
      model:
        network:
          decoder: {depth: 2, width: 192, heads: 4}
      first_stage:
        model:
          optimizer: {lr: 0.003}
        trainer: {max_steps: 300, max_epochs: null}
    CorpusEncoder:
      model:
        embedder: {depth: 2, width: 256, heads: 4}
      first_stage:
        trainer: {max_steps: 300, max_epochs: null}

quickstart:
  model: {prompt_share: 0.3}
  data: {stories: 2000, loss_rows: 60}
  trainer: {max_steps: 420, val_check_interval: 140}
  sampler: {steps: 64, source_guidance: 2.0}  # more steps mend more errors. More `gamma` costs variety.
  evaluation:
    num_samples: 128
    sweep: {steps: [4]}
  distill: {gamma: 1.5, guidance: 2.5}

smoke:
  model:
    network: {depth: 1, width: 32, heads: 2, control_tokens: 1}
    embedding_cache_gb: 0
  sampler: {steps: 2}
  evaluation:
    sweep: {guidance: [1.0, 3.0]}
  distill:
    teacher_steps: 16
    sweep: {steps: [1, 2]}
    ird_passes: 2
    direction_samples: 3
    direction_steps: 2
  when:
    GSM8K:
      model:
        embedder: {class_path: T5Encoder, name: google-t5/t5-small, layer: null}
    SeparateDecoder:
      model:
        network:
          decoder: {depth: 1, width: 32, heads: 2}
      first_stage:
        trainer: {max_steps: 3, max_epochs: null}
    CorpusEncoder:
      model:
        embedder: {depth: 1, width: 32, heads: 2}
      first_stage:
        trainer: {max_steps: 3, max_epochs: null}
