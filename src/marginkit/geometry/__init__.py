"""The geometry-preserving feature of a table, and its distance."""
