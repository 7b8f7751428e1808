"""The review loop: a workbook of rows for an expert, and what its answers show."""
