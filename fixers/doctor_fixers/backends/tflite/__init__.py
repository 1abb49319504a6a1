"""Our TFLite writer."""
