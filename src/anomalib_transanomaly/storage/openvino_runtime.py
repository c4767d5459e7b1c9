"""OpenVINO, imported with its telemetry (which NNCF shares) off unless the user has set that variable."""

import os

os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")

import openvino as ov

__all__ = ["ov"]
