from pathlib import Path


def test_code():
    assert Path("/app/code.txt").read_text().strip() == "R7KT4E9P"
