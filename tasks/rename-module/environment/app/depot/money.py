"""Currencies."""

PER_EURO = {"EUR": 1, "GBP": 0.8, "USD": 1.25}


def conv(euro_cents, currency):
    return round(int(euro_cents) * PER_EURO[currency])
