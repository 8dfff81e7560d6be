"""One module for each format, with a function `write(job)`."""
