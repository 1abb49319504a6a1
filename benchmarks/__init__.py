"""Measurements behind docs/figures.md. Each runs as `python -m benchmarks.NAME`."""
