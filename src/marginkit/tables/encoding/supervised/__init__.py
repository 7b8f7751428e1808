"""Cross-fitted features of text and high-cardinality columns, learned from the labels."""
