"""The ensembles of `ai.onnx.ml` as trees."""
