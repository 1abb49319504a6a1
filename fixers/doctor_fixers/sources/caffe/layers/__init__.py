"""Each of OpenCV's layers in our operators. Where OpenCV 4.14 and Caffe differ, these follow OpenCV."""
