"""LiteRT and OpenVINO files that robustc did not write, opened for `evaluate`."""
