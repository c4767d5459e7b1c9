"""Exports to torch, ONNX and OpenVINO, all traced from the modules that the Engine runs."""
