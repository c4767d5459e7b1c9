"""``transanomaly watch``: many cameras, unattended. With OpenVINO exports, nothing here imports torch."""
