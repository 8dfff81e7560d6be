"""What the longer commands do and print."""
