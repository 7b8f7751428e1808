"""Chipclass, its filter, and the published classifiers on the same graph."""
