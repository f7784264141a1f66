"""ONNX graphs: writing them from Keras layers, and running them without Keras."""
