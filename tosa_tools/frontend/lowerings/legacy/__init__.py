"""Lowers the forms that operators had before opset 7, and those that ONNX has since dropped."""
