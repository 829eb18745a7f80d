"""Says what a model should compute: onnxruntime, Arm's reference model, and inputs for them."""
