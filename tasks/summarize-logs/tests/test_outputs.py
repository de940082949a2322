import json
from pathlib import Path

import pytest

EXPECTED = {
    "requests": 11762,
    "server_errors": 870,
    "worst_paths": ["/search", "/checkout", "/orders"],
    "busiest_hour": "2024-05-05T23",
    "p95_ms": 905,
}


@pytest.mark.parametrize("key", EXPECTED)
def test_summary(key):
    assert json.loads(Path("/app/summary.json").read_text())[key] == EXPECTED[key]
