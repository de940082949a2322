"""Units of weight."""

GRAMS = {"g": 1, "kg": 1000, "oz": 28.35, "lb": 453.6}


def conv(amount, unit):
    return round(float(amount) * GRAMS[unit])


def convenient(grams):
    return f"{grams / 1000:g} kg" if grams >= 1000 else f"{grams} g"
