import os
from contextlib import closing
from http.client import HTTPConnection

import pytest


def request(method, path, body=None):
    with closing(HTTPConnection("127.0.0.1", 8080, timeout=5)) as connection:
        connection.request(method, path, body)
        response = connection.getresponse()
        return response.status, response.read(2 << 20)


def new_path():
    return f"/notes/N{os.urandom(8).hex()}"


def test_health():
    status, body = request("GET", "/health")
    assert (status, body.strip()) == (200, b"ok")


def test_other_paths():
    assert request("GET", "/elsewhere")[0] == 404


@pytest.mark.parametrize("size", [0, 100, 1 << 20])
def test_life_of_a_note(size):
    path, note = new_path(), os.urandom(size)
    assert request("GET", path)[0] == 404
    assert request("PUT", path, b"draft")[0] == 201
    assert request("PUT", path, note)[0] == 204
    assert request("GET", path) == (200, note)
    assert request("DELETE", path)[0] == 204
    assert request("GET", path)[0] == 404
    assert request("DELETE", path)[0] == 404


def test_notes_are_kept_apart():
    paths = [new_path() for _ in range(3)]
    for path in paths:
        assert request("PUT", path, path.encode())[0] == 201
    for path in paths:
        assert request("GET", path) == (200, path.encode())
