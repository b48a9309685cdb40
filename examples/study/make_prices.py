"""Writes prices.csv: a made-up year of hourly electricity prices, in euros a megawatt-hour."""

from pathlib import Path

import numpy as np

rng = np.random.default_rng(0)
days = np.arange("2025-01-01", "2026-01-01", dtype="datetime64[D]")
hours = np.arange(24)


def bump(hour: float, width: float) -> np.ndarray:
    return np.exp(-(((hours - hour) / width) ** 2))


rows = ["month,price"]
level = 0.0
for index, day in enumerate(days):
    summer = np.sin(np.pi * index / len(days)) ** 2
    level = 0.8 * level + rng.normal(0, 8)
    # Winter has two peaks. Summer has cheap solar power at noon, and a later evening.
    peaks = 40 * (1 - summer) * bump(8, 2) + 60 * bump(18 + 2 * summer, 2.5)
    prices = 70 + level + peaks - 60 * summer * bump(13, 3) - 20 * bump(3, 3) + rng.normal(0, 6, 24)
    rows += [f"{day.item().month},{round(price)}" for price in prices]
Path(__file__).with_name("prices.csv").write_text("\n".join(rows) + "\n")
