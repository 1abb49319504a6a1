"""The runtimes that models are run in: their processes, their environments, and one home for each."""
