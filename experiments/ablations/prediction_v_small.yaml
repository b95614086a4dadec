# v-prediction over T5-small.
extends: ablations/prediction_x_small
model:
  network:
    prediction: {class_path: VelocityPrediction}
