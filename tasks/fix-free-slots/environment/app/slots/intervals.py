"""Arithmetic on half-open intervals."""


def merge(intervals):
    """Join the intervals that overlap or touch, and sort them."""
    merged = []
    for start, end in sorted(intervals):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], end)
        else:
            merged.append((start, end))
    return merged


def gaps(merged, low, high):
    """Yield the parts of [low, high) that no interval covers."""
    cursor = low
    for start, end in merged:
        if start > cursor:
            yield cursor, start
        cursor = end
    if cursor < high:
        yield cursor, high
