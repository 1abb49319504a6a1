"""What a TensorFlow graph means, worked out without TensorFlow. Rules and fixers share it."""
