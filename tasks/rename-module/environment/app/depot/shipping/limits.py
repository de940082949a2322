"""What the carrier accepts."""

import depot.util as weights

MAX_GRAMS = 20_000


def accepts(amount, unit):
    return weights.conv(amount, unit) <= MAX_GRAMS
