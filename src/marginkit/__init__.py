"""Classifiers for tables with noisy labels and rare classes."""

lazy from marginkit.automl.classifier import AutoClassifier
lazy from marginkit.automl.knowledge import KnowledgeBase
lazy from marginkit.automl.recommender import recommend
lazy from marginkit.classifiers.boosting import EmphasisBoostClassifier
lazy from marginkit.classifiers.chipclass.classifier import ChipClassifier
lazy from marginkit.classifiers.chipclass.filter import GabrielFilter
lazy from marginkit.classifiers.chipclass.mixture import GabrielMixtureClassifier
lazy from marginkit.classifiers.chipclass.search import ChipClassifierCV
lazy from marginkit.classifiers.chipclass.ssv import SSVClassifier
lazy from marginkit.classifiers.gabriel import GabrielClassifier
lazy from marginkit.classifiers.logistic import LogisticClassifier
lazy from marginkit.classifiers.moving_points import (
    MovingPointsClassifier,
    SplineMovingPointsClassifier,
)
lazy from marginkit.classifiers.svm import RebalancedSVC, RebalancedSVCCV
lazy from marginkit.classifiers.threshold import ThresholdClassifier
lazy from marginkit.classifiers.trees.forest import ForestClassifier
lazy from marginkit.evaluation.comparison import compare
lazy from marginkit.geometry.feature import geometry_distance, geometry_feature
lazy from marginkit.graph import gabriel_graph
lazy from marginkit.inspection.audit import audit_labels
lazy from marginkit.inspection.noise import estimate_noise
lazy from marginkit.report.page import write_report
lazy from marginkit.storage import load, save
lazy from marginkit.tables.encoding.encoder import TableEncoder
lazy from marginkit.tables.reading import read_table
lazy from marginkit.workflow.diagnostics import DiagnosticWarning
lazy from marginkit.workflow.drift import detect_drift
lazy from marginkit.workflow.evaluate import evaluate_model
lazy from marginkit.workflow.loading import load_dataset
lazy from marginkit.workflow.predict import predict_table
lazy from marginkit.workflow.review.request import write_review
lazy from marginkit.workflow.train import train_model

__version__ = "0.2.0"

__all__ = [
    "AutoClassifier",
    "ChipClassifier",
    "ChipClassifierCV",
    "DiagnosticWarning",
    "EmphasisBoostClassifier",
    "ForestClassifier",
    "GabrielClassifier",
    "GabrielFilter",
    "GabrielMixtureClassifier",
    "KnowledgeBase",
    "LogisticClassifier",
    "MovingPointsClassifier",
    "RebalancedSVC",
    "RebalancedSVCCV",
    "SSVClassifier",
    "SplineMovingPointsClassifier",
    "TableEncoder",
    "ThresholdClassifier",
    "audit_labels",
    "compare",
    "detect_drift",
    "estimate_noise",
    "evaluate_model",
    "gabriel_graph",
    "geometry_distance",
    "geometry_feature",
    "load",
    "load_dataset",
    "predict_table",
    "read_table",
    "recommend",
    "save",
    "train_model",
    "write_report",
    "write_review",
]
