"""Repairs on GraphDef, and the routes out of TensorFlow and Keras."""
