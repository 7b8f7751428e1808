"""Decision boundaries through control points that are moved by margin violations."""

from marginkit.classifiers.moving_points.classifiers import (
    MovingPointsClassifier,
    SplineMovingPointsClassifier,
)

__all__ = ["MovingPointsClassifier", "SplineMovingPointsClassifier"]
