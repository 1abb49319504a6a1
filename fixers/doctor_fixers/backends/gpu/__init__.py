"""The TFLite writer, held to what LiteRT's GPU accelerator takes."""
