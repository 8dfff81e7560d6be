"""The driver's side of a recording. It never imports the neurons."""
