import csv


def rows(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return [row for row in csv.reader(file) if row]


def test_rows():
    assert rows("/app/clean.csv") == rows("/tests/expected.csv")
