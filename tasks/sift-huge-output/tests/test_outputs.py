from pathlib import Path

EXPECTED = [
    "check-165581",
    "check-196887",
    "check-218441",
    "check-228918",
    "check-231538",
    "check-237330",
]


def test_failed_checks():
    assert Path("/app/failed.txt").read_text().strip().splitlines() == EXPECTED
