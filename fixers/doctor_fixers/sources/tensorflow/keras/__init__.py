"""Keras files of every generation: their architecture is screened and brought up to date, then loaded and traced."""
