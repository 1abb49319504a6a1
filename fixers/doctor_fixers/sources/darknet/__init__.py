"""Darknet models: the few layers that Caffe lacks."""
