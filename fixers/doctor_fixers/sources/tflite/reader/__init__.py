"""Reads a TFLite model into our graph. `walk.read_model` is the way in; `operators/` has one function for each kind."""
