import csv
from datetime import datetime
from decimal import Decimal


def grams(text):
    return int(Decimal(text.rstrip("kg")) * (1000 if text.endswith("kg") else 1))


def iso_date(text):
    pattern = "%Y-%m-%d" if "-" in text else "%d.%m.%Y" if "." in text else "%b %d, %Y"
    return datetime.strptime(text, pattern).date().isoformat()


with open("/app/inventory.csv", encoding="utf-8-sig", newline="") as file:
    _, *raw = ([" ".join(cell.split()) for cell in row] for row in csv.reader(file))

rows = [
    (sku.upper(), name, grams(weight.lower()), iso_date(counted))
    for sku, name, weight, counted in raw
    if sku and weight.lower() not in ("", "n/a")
]
latest = {row[0]: row for row in sorted(rows, key=lambda row: row[3])}

with open("/app/clean.csv", "w", encoding="utf-8", newline="") as file:
    csv.writer(file).writerows(
        [("sku", "name", "weight_g", "counted_on"), *sorted(latest.values())]
    )
