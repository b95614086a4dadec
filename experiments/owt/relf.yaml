# ReLF-Small on OpenWebText, with its published size, tokenizer and recipe. See docs/relf.md for what we had to guess.
extends: [text, baselines/relf, callbacks/gen_ppl]
data: {class_path: OpenWebText, tokenizer: openai-community/gpt2, lossless: true, paper_outputs: false, batch_size: 1024}
model:
  network: {depth: 12, width: 768, heads: 12}
  prompt_share: 0.0
  optimizer: {class_path: MuonW, lr: 0.0003, weight_decay: 0.02}
  schedule: {warmup_steps: 2500}
ema: {decay: 0.9999, warmup: true}
trainer: {max_steps: 80000, max_epochs: null}
evaluation: {num_samples: 1024, test_samples: 1024, paper_system: ReLF-Small}
