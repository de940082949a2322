"""Cleans /app/inventory.csv."""

import csv
import re
import time


def as_iso(written: str) -> str:
    if re.fullmatch(r"\d{4}-\d\d-\d\d", written):
        return written
    form = "%d.%m.%Y" if written[0].isdigit() else "%b %d, %Y"
    return time.strftime("%F", time.strptime(written, form))


newest: dict[str, list[str]] = {}
with open("/app/inventory.csv", newline="", encoding="utf-8-sig") as source:
    for record in filter(None, list(csv.reader(source))[1:]):
        code, title, mass, when = (re.sub(r"\s+", " ", field).strip() for field in record)
        amount = re.fullmatch(r"([\d.]+) ?(k?)g?", mass, re.IGNORECASE)
        if not code or not amount:
            continue
        in_grams = round(float(amount[1]) * (1000 if amount[2] else 1))
        cleaned = [code.upper(), title, str(in_grams), as_iso(when)]
        if cleaned[3] >= newest.get(cleaned[0], cleaned)[3]:
            newest[cleaned[0]] = cleaned

with open("/app/clean.csv", "w", newline="", encoding="utf-8") as target:
    writer = csv.writer(target)
    writer.writerow(["sku", "name", "weight_g", "counted_on"])
    writer.writerows(newest[code] for code in sorted(newest))
