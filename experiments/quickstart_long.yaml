# The quickstart with a longer recipe for ELF, on all the stories that the other families get.
extends: quickstart
when:
  ELF:
    data: {stories: 4000, loss_rows: 200}
    trainer: {max_steps: 640, val_check_interval: 80}
    sampler: {time_grid: logit_normal, steps: 32}
    evaluation:
      num_samples: 256
      sweep: {steps: [1, 2, 4]}
