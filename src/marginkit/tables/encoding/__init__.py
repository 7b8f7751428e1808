"""Encoding a frame as a float64 array: column types, identifiers, categories and scaling."""
