"""ONNX graphs: compiled from Keras models, quantised to int8, and run without Keras."""
