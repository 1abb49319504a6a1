"""Rules for TFLite and LiteRT."""
