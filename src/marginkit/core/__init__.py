"""The base estimator, validation, labels, duplicates, splits and calibration."""
