"""Makes up payments, fits the model to most of them, and leaves the rest in payments.json."""

import json
import os
from pathlib import Path

import numpy as np
from model import features, risk

TRAINING, LIVE = 20_000, 1000

chance = np.random.RandomState(1)  # Its numbers are the same in every version of NumPy.
is_fraud = chance.random_sample(TRAINING + LIVE) < 0.02
columns = {
    "amount": chance.lognormal(np.where(is_fraud, 5.0, 3.3), 0.9).round(2),
    "km_from_home": chance.lognormal(np.where(is_fraud, 5.0, 2.0), 1.4).round(1),
    "account_age_days": chance.lognormal(np.where(is_fraud, 3.5, 6.0), 1.2).astype(int),
}

inputs, labels = features(**columns)[:TRAINING], is_fraud[:TRAINING]
weights = np.zeros(inputs.shape[1])
for _ in range(15):  # Newton's method.
    predicted = risk(inputs, weights)
    curvature = inputs.T * (predicted * (1 - predicted)) @ inputs
    weights += np.linalg.solve(curvature, inputs.T @ (labels - predicted))
Path(os.environ["FRAUD_MODEL"]).write_text(json.dumps(weights.tolist()))

with open("payments.json", "w") as file:
    for number in range(TRAINING, TRAINING + LIVE):
        payment = {name: values[number].item() for name, values in columns.items()}
        print(json.dumps({"payment_id": f"p{number}", **payment}), file=file)
