"""OpenVINO files, and files of reduced precision."""
