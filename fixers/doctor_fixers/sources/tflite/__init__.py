"""TFLite as a source."""
