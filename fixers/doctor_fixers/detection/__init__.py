"""Detectors: their suppression as one operator, and OpenCV's text graph."""
