"""One package for each family of formats: its reference, and its routes to a target."""
