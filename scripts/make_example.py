"""Write examples/customers.csv: generated customers in four segments, with long tails and gaps."""

import csv
from pathlib import Path

import numpy as np

CITIES = ("Bristol", "Glasgow", "Leeds", "London")
# Rows; the mean age; the median income, spend and visits; the chance of each city.
SEGMENTS = (
    (160, 27, (24_000, 420, 22), (0.55, 0.15, 0.15, 0.15)),
    (110, 66, (27_000, 160, 4), (0.15, 0.55, 0.15, 0.15)),
    (80, 46, (88_000, 700, 6), (0.15, 0.15, 0.55, 0.15)),
    (50, 40, (95_000, 7_500, 48), (0.10, 0.10, 0.10, 0.70)),
)
AGE_DEVIATION, LOG_DEVIATIONS = 6, (0.3, 0.65, 0.35)  # the three amounts are log-normal
ONLINE_BY_AGE = ((20, 75), (0.95, 0.1))  # the chance of shopping online falls between these ages
UNCOUNTED = 0.06  # the share of customers whose visits are missing
MISTYPED = 1000  # one customer's spend is entered so many times too large


def customers(rng: np.random.Generator) -> list[tuple[object, ...]]:
    rows = []
    for count, mean_age, medians, cities in SEGMENTS:
        for _ in range(count):
            age = max(round(rng.normal(mean_age, AGE_DEVIATION)), 18)
            income, spend, visits = rng.lognormal(np.log(medians), LOG_DEVIATIONS)
            spend *= 1 if rows else MISTYPED
            counted = "" if rng.random() < UNCOUNTED else max(round(visits), 1)
            city = rng.choice(CITIES, p=cities)
            channel = "online" if rng.random() < np.interp(age, *ONLINE_BY_AGE) else "store"
            rows.append((age, 100 * round(income / 100), round(spend), counted, city, channel))
    return [(f"C{at:04}", *rows[row]) for at, row in enumerate(rng.permutation(len(rows)), 1)]


def main() -> None:
    with (Path(__file__).parents[1] / "examples/customers.csv").open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(("customer_id", "age", "income", "spend", "visits", "city", "channel"))
        writer.writerows(customers(np.random.default_rng(0)))


if __name__ == "__main__":
    main()
