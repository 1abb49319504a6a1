"""The repair engine. Every source that changes format passes through its graph."""
