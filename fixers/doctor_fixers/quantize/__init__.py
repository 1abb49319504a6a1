"""`quantize`: the makers' own quantisers, held to a measured loss."""
