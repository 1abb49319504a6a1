"""Reads a Keras file's architecture, and what its Lambda layers compute, without Keras."""
