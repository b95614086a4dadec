# x-prediction over T5-base.
extends: ablations/prediction_x_small
model:
  embedder: {name: google-t5/t5-base}
  network: {bottleneck: 768}
