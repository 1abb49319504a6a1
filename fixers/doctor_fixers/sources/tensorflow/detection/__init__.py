"""A detector's suppression as one operator, and OpenCV's text graph."""
