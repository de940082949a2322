"""Find the free time in a meeting room's day."""

from .clock import format_span, parse_span
from .intervals import gaps, merge


def free_slots(bookings, hours, min_minutes):
    busy = merge(parse_span(booking) for booking in bookings)
    free = gaps(busy, *parse_span(hours))
    return [format_span(start, end) for start, end in free if end - start > min_minutes]
