"""Ranking metrics, bootstrap intervals, thresholds and significance tests."""
