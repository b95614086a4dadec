# x-prediction over T5-large.
extends: ablations/prediction_x_small
model:
  embedder: {name: google-t5/t5-large}
  network: {bottleneck: 1024}
