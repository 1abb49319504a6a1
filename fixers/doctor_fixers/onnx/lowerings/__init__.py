"""Each operator in simpler ones, written once for every target. A new file here is found by itself."""
