"""TensorFlow and Keras as sources."""
