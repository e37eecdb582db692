"""Writes one night's made-up export of the tills: the sales from 22:00 the day before to 22:00."""

import csv
import random
import sys
from datetime import datetime, timedelta
from pathlib import Path

PRICES = {"kettle": "29.00", "teapot": "18.50", "mug": "6.25", "tea": "3.80"}


def main(day: str) -> None:
    chance = random.Random(day)
    start = datetime.fromisoformat(day) - timedelta(hours=2)
    rows = []
    for second in sorted(chance.randrange(24 * 3600) for _ in range(2000)):
        sold_at, sku = start + timedelta(seconds=second), chance.choice(list(PRICES))
        rows.append([sold_at, chance.randint(1, 4), sku, chance.randint(1, 3), PRICES[sku]])
    chance.choice(rows)[-1] = "VOID"

    # The file gets its name once it is whole, so that no run reads half of it.
    draft = Path("drops", f"{day}.part")
    draft.parent.mkdir(exist_ok=True)
    with draft.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["sold_at", "store_id", "sku", "quantity", "unit_price"])
        writer.writerows(rows)
    draft.rename(draft.with_suffix(".csv"))


if __name__ == "__main__":
    main(sys.argv[1])
