"""Caffe and Darknet: a text file of layers beside a file of weights. Both are read as OpenCV 4.14 reads them."""
