"""Inputs, reference outputs, and the verdict on a candidate."""
