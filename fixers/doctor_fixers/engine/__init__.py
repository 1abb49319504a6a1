"""The search for a graph that the target runs correctly."""
