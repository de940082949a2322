"""Convert between `HH:MM-HH:MM` and minutes since midnight."""


def parse_span(text):
    start, end = text.split("-")
    return _minutes(start), _minutes(end)


def format_span(start, end):
    return f"{_clock(start)}-{_clock(end)}"


def _minutes(text):
    hours, minutes = text.split(":")
    return int(hours) * 60 + int(minutes)


def _clock(minutes):
    return f"{minutes // 60:02}:{minutes % 60:02}"
