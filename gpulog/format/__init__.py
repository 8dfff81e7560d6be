"""What a file holds. The writer and the readers both build on it."""
