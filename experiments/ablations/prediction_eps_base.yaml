# ε-prediction over T5-base.
extends: ablations/prediction_x_base
model:
  network:
    prediction: {class_path: NoisePrediction}
