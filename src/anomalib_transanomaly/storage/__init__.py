"""Checkpoints, the manifest of an export, format versions and atomic saving. Only ``checkpoint`` imports torch."""
