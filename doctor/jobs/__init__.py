"""What each command does, from an opened model to its result."""
