"""How a graph is written for each runtime."""
