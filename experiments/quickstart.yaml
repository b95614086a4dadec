# Stories from a small grammar, so a parser can say which samples are right. Also works as an overlay on an ablation.
extends: tiny
family_part: quickstart
data: {class_path: GrammarDataModule, batch_size: 60, loss_rows: 200}
trainer: {max_steps: 640, val_check_interval: 80}
evaluation:
  quality: valid
  judge: openai-community/gpt2
  every_n_steps: null  # an evaluation costs as much as a quarter of the training
  num_samples: 256
  prompts: [Kate bought the, "<gap:9> She showed it to her sister."]
distill: {num_samples: 512, use_judge: false}
