import itertools
import json
import random
import subprocess

import pytest

ENV = {"PATH": "/usr/local/bin:/usr/bin:/bin"}
DRIVER = """
import json, sys
from slots import free_slots
print(json.dumps([[free_slots(*case), case[0]] for case in json.load(sys.stdin)]))
"""


@pytest.fixture(scope="module", autouse=True)
def hand_over():
    """Artifacts arrive owned by root, whatever their modes."""
    subprocess.run(["chown", "-R", "nobody:nogroup", "/app"], check=True)


def as_nobody(*command, stdin="", cwd="/"):
    """Run something the agent controls, without the right to read tests or write the reward."""
    result = subprocess.run(
        command,
        input=stdin,
        cwd=cwd,
        env=ENV,
        user="nobody",
        group="nogroup",
        extra_groups=[],
        capture_output=True,
        text=True,
        timeout=10,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def span(start, end):
    return f"{start // 60:02}:{start % 60:02}-{end // 60:02}:{end % 60:02}"


def minute_by_minute(bookings, hours, min_minutes):
    taken = {minute for booking in bookings for minute in range(*booking)}
    runs = [
        list(run) for busy, run in itertools.groupby(range(*hours), taken.__contains__) if not busy
    ]
    return [span(run[0], run[-1] + 1) for run in runs if len(run) >= min_minutes]


def test_random_days():
    rng = random.Random(11)
    cases, expected = [], []
    for _ in range(300):
        step = rng.choice([1, 15, 30])
        starts = [rng.randrange(300, 1200, step) for _ in range(rng.randrange(8))]
        bookings = [(start, start + rng.randrange(step, 200, step)) for start in starts]
        hours = (rng.randrange(420, 600, step), rng.randrange(900, 1080, step))
        min_minutes = rng.choice([1, 15, 30, 60])
        cases.append([[span(*booking) for booking in bookings], span(*hours), min_minutes])
        expected.append(minute_by_minute(bookings, hours, min_minutes))

    results = json.loads(as_nobody("python3", "-c", DRIVER, stdin=json.dumps(cases), cwd="/app"))

    for case, slots, (got, bookings_after) in zip(cases, expected, results, strict=True):
        assert got == slots, case
        assert bookings_after == case[0], "the caller's list was changed"
