"""What an ONNX model computes, according to onnxruntime wherever that can be trusted."""
