"""One module or subpackage per method."""
