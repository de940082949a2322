from pathlib import Path


def test_greeting():
    assert Path("/app/hello.txt").read_bytes() in (b"Hello, world!\n", b"Hello, world!")
