"""Label audit, explanations and target leakage."""
