"""Convert TensorFlow models to verified ONNX and OpenVINO files."""

import os

# Both libraries read these once, while they are imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")

__version__ = "0.1.0"
