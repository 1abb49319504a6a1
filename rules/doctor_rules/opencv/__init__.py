"""Rules for OpenCV DNN."""
