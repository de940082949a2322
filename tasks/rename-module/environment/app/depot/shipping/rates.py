"""What a parcel costs to send."""

from .. import money, util


def quote(amount, unit, currency):
    return money.conv(300 + util.conv(amount, unit) // 10, currency)
