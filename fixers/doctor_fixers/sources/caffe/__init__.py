"""Caffe models, and what they share with Darknet ones: OpenCV makes both of the same layers."""
