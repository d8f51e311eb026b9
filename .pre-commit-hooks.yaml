- id: textir-check
  name: textir check
  description: Report the problems of ONNX models, text or binary.
  entry: textir check
  language: python
  files: (?i)\.onnx(te?xt|src)?$
- id: textir-fmt
  name: textir fmt
  description: Give ONNX texts the canonical layout.
  entry: textir fmt
  language: python
  files: (?i)\.onnx(te?xt|src)$
