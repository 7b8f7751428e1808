"""Cross-validation and model comparison."""
