"""Lowers the quantisers of QONNX, which Brevitas and QKeras export."""
