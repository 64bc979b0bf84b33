"""Write examples/customers.csv: generated customers that fall into four segments."""

import csv
from pathlib import Path

import numpy as np

CITIES = ("Bristol", "Glasgow", "Leeds", "London")
# Rows; the mean and standard deviation of age, income, spend and visits; the chance of each city.
SEGMENTS = (
    (130, (26, 4), (27_000, 5_000), (1_100, 280), (30, 5), (0.76, 0.08, 0.08, 0.08)),
    (110, (39, 5), (84_000, 9_000), (4_300, 520), (36, 5), (0.06, 0.05, 0.05, 0.84)),
    (90, (47, 6), (92_000, 9_000), (1_500, 350), (14, 4), (0.06, 0.06, 0.78, 0.10)),
    (70, (67, 5), (33_000, 6_000), (900, 250), (8, 3), (0.08, 0.76, 0.10, 0.06)),
)
ONLINE_BY_AGE = ((20, 75), (0.95, 0.1))  # the chance of shopping online falls between these ages


def customers(rng: np.random.Generator) -> list[tuple[object, ...]]:
    rows = []
    for count, *numbers, cities in SEGMENTS:
        for _ in range(count):
            age, income, spend, visits = (abs(rng.normal(*spread)) for spread in numbers)
            city = rng.choice(CITIES, p=cities)
            channel = "online" if rng.random() < np.interp(age, *ONLINE_BY_AGE) else "store"
            age, income = max(round(age), 18), 100 * round(income / 100)
            rows.append((age, income, round(spend), max(round(visits), 1), city, channel))
    return [(f"C{at:04}", *rows[row]) for at, row in enumerate(rng.permutation(len(rows)), 1)]


def main() -> None:
    with (Path(__file__).parents[1] / "examples/customers.csv").open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(("customer_id", "age", "income", "spend", "visits", "city", "channel"))
        writer.writerows(customers(np.random.default_rng(0)))


if __name__ == "__main__":
    main()
