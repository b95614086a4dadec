# ε-prediction over T5-large.
extends: ablations/prediction_x_large
model:
  network:
    prediction: {class_path: NoisePrediction}
