"""Exports to torch, ONNX and OpenVINO, all traced from the modules that the Engine runs."""

import anomalib.models  # noqa: F401 (first, as in scoring/)
