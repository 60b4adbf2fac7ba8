"""Measuring classifiers that robustc did not train: timm and hub models, checkpoints, ONNX files and modules."""
