"""Parsing text: the header and footer of a table, and the numbers and dates in its columns."""
