"""Cleans /app/inventory.csv."""

import csv
from datetime import datetime
from decimal import Decimal


def day(text: str) -> str:
    form = "%b %d, %Y" if "," in text else "%d.%m.%Y" if "." in text else "%Y-%m-%d"
    return f"{datetime.strptime(text, form):%Y-%m-%d}"


def grams(text: str) -> int:
    return round(Decimal(text.rstrip("kg ")) * (1000 if text.endswith("kg") else 1))


with open("/app/inventory.csv", encoding="utf-8-sig", newline="") as source:
    cells = [[" ".join(cell.split()) for cell in row] for row in csv.reader(source) if row][1:]
rows = [
    (sku.upper(), name, grams(weight.lower()), day(counted))
    for sku, name, weight, counted in cells
    if sku and weight.lower() not in ("", "n/a")
]
latest = {row[0]: row for row in sorted(rows, key=lambda row: row[3])}
with open("/app/clean.csv", "w", encoding="utf-8", newline="") as target:
    csv.writer(target).writerows(
        [("sku", "name", "weight_g", "counted_on"), *sorted(latest.values())]
    )
