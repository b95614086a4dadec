# ELF-CE's own part of each shared experiment. It applies right after that experiment's file.
text:
  model:
    network: {source_depth: 0}
    prompt_share: 0.3
  sampler:  # chosen for laptop on TinyStories
    steps: 64
    end_time: 0.3
    noise_scale: 0.8
    eos_penalty: 3.0
    repeat_penalty: 4.0
    nearby_penalty: 1.5
  evaluation:
    sweep: {noise_scale: [0.7]}

pairs:
  sampler:  # chosen for laptop on Multi30k
    steps: 11
    end_time: 0.2
    temperature: 0.4
    cooling: 3.0
    noise_scale: 0.2
    eos_penalty: 2.0
    repeat_penalty: 4.0
    nearby_penalty: 1.5
    self_cond_scale: 1.4
    shortlist: 512
    missing_bonus: 1.5

instructions:
  sampler: &may_repeat  # answers repeat digits and names, and a long one needs more tokens than a shortlist has
    eos_penalty: 0.0
    repeat_penalty: 0.0
    nearby_penalty: 0.0
    shortlist: 0
    missing_bonus: 0.0
    end_time: 0.25
    temperature: 0.5
    cooling: 1.0

sudoku:
  model:
    embedder: {class_path: GaussianTable, width: 128}  # T5's tokens hold several digits
  sampler: {<<: *may_repeat, steps: 16, end_time: 0.5, noise_scale: 1.0, self_cond_scale: 1.0}

tiny:
  model:
    network: {depth: 3, width: 192, heads: 4}
    embedding_cache_gb: 2
  when:
    PairDataModule:
      evaluation:
        sweep: {steps: [4]}

laptop:
  model:
    network: {depth: 3, width: 192, heads: 6}
    objective: {self_cond_share: 0.2, time_mean: -1.6, time_std: 0.5}
    embedding_cache_gb: 2
    table_tokens: 2000000
  when:
    T5Encoder:
      model:
        embedder: {layer: 3}  # half the cost of all six blocks
    PairDataModule:
      evaluation:
        sweep: {steps: [4]}
    SudokuDataModule:
      model:
        network: {depth: 4, width: 96, heads: 4}
      evaluation:
        sweep: {steps: [1, 4]}

quickstart:
  model: {prompt_share: 0.3}
  evaluation:
    sweep: {steps: [1, 2, 4, 8]}

smoke:
  model:
    network: {depth: 1, width: 32, heads: 2}
    embedding_cache_gb: 0
    table_tokens: 100
  sampler: {steps: 2}
  evaluation:
    sweep: {steps: [2, 3]}
