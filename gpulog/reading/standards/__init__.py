"""SONATA and NWB files, whose series and spikes become arrays like a recording's."""
