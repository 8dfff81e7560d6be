"""Run with `make bench`. Speed is only ever compared within one run."""
