"""The TFLite writer, held to what TFLite Micro has."""
