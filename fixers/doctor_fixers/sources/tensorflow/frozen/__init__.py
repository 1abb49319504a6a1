"""Repairs that turn any TensorFlow graph into a frozen one for inference."""
