"""The writer process, and all else that writes a recording."""
