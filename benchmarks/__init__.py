"""Run with `make bench`, on Linux. Speed is only ever compared within one run."""
