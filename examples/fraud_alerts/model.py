"""A logistic regression as the SQL function fraud_risk."""

import json
import os
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

import tailrace


def features(amount: ArrayLike, km_from_home: ArrayLike, account_age_days: ArrayLike) -> np.ndarray:
    """Training and scoring share this, so that they cannot drift apart."""
    columns = np.column_stack([amount, km_from_home, account_age_days])
    if (columns < 0).any():
        raise ValueError("An amount, distance or age is negative.")
    return np.column_stack([np.ones(len(columns)), np.log1p(columns)])


def risk(inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-inputs @ weights))


@tailrace.udf(name="fraud_risk", returns=pa.float64())
class FraudRisk:
    """Each worker builds one, and calls it with a batch of payments at a time."""

    def __init__(self) -> None:
        self.weights = np.array(json.loads(Path(os.environ["FRAUD_MODEL"]).read_text()))

    def __call__(self, amount: pa.Array, km_from_home: pa.Array, age_days: pa.Array) -> np.ndarray:
        return risk(features(amount, km_from_home, age_days), self.weights)
