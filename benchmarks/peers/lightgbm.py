"""LightGBM at its defaults, on one-hot categories and every core."""

from lightgbm import LGBMClassifier
from sklearn.pipeline import make_pipeline

from benchmarks.peers.encoding import make_encoder


def make_lightgbm():
    return make_pipeline(make_encoder(impute=False), LGBMClassifier(verbose=-1))
