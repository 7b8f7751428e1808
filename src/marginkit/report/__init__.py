"""Displays that draw models and results, and the rendering of results as text and HTML."""

lazy from marginkit.report.balance import BalanceDisplay
lazy from marginkit.report.critical_difference import CriticalDifferenceDisplay
lazy from marginkit.report.emphasis import EmphasisDisplay
lazy from marginkit.report.graph import GraphDisplay
lazy from marginkit.report.moving_points import ControlPointsDisplay, ConvergenceDisplay
lazy from marginkit.report.noise_curve import NoiseCurveDisplay
lazy from marginkit.report.page import write_report
lazy from marginkit.report.quality import QualityDisplay
lazy from marginkit.report.threshold_grid import ThresholdGridDisplay

__all__ = [
    "BalanceDisplay",
    "ControlPointsDisplay",
    "ConvergenceDisplay",
    "CriticalDifferenceDisplay",
    "EmphasisDisplay",
    "GraphDisplay",
    "NoiseCurveDisplay",
    "QualityDisplay",
    "ThresholdGridDisplay",
    "write_report",
]
