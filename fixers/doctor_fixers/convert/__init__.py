"""Conversions that run in TensorFlow's worker."""
