"""TFLite as a source, and our writer for it."""
