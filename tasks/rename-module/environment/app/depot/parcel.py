"""What goes in a box."""

from .util import conv, convenient


def weight(items):
    return sum(conv(amount, unit) for amount, unit in items)


def label(items):
    return convenient(weight(items))
