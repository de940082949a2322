import sqlite3
from contextlib import closing
from datetime import date, timedelta

import pytest

STORES = {"AX1": "Leeds", "BR2": "Braga", "CK3": "Ghent", "DM4": "Espoo", "EV5": "Nantes"}
COLUMNS = {
    "stores": [("code", "TEXT"), ("city", "TEXT")],
    "orders": [("store_id", "INTEGER"), ("total_cents", "INTEGER"), ("placed_on", "TEXT")],
    "refunds": [("order_id", "INTEGER"), ("reason", "TEXT")],
}


def query(sql, *parameters):
    with closing(sqlite3.connect("file:/app/data/shop.db?mode=rw", uri=True)) as db:
        return db.execute(sql, parameters).fetchall()


def test_version_and_tables():
    assert query("PRAGMA user_version") == [(2,)]
    tables = query(
        "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT GLOB 'sqlite_*'"
    )
    assert {name for (name,) in tables} == set(COLUMNS)


@pytest.mark.parametrize("table", COLUMNS)
def test_columns(table):
    columns = query(
        'SELECT name, upper(type), "notnull" OR pk, pk FROM pragma_table_info(?)', table
    )
    assert columns == [("id", "INTEGER", 1, 1), *((*column, 1, 0) for column in COLUMNS[table])]


def test_constraints():
    references = 'SELECT "from", "table", coalesce("to", \'id\') FROM pragma_foreign_key_list(?)'
    assert query(references, "orders") == [("store_id", "stores", "id")]
    assert query(references, "refunds") == [("order_id", "orders", "id")]
    with pytest.raises(sqlite3.IntegrityError, match="UNIQUE"):
        query("INSERT INTO stores (code, city) VALUES ('ZZ9', 'a'), ('ZZ9', 'b')")


def test_stores():
    assert query("SELECT code, city FROM stores ORDER BY code") == list(STORES.items())


def test_orders():
    expected = [
        (
            n * 3,
            list(STORES)[n % 5],
            n * 7919 % 250_000,
            str(date(2023, 1, 1) + timedelta(days=n * 37 % 401)),
        )
        for n in range(1, 401)
    ]
    orders = query(
        "SELECT orders.id, code, total_cents, placed_on "
        "FROM orders LEFT JOIN stores ON stores.id = store_id ORDER BY orders.id"
    )
    assert orders == expected


def test_refunds():
    expected = [(n, n * 57, ["damaged", "late"][n % 2]) for n in range(1, 21)]
    assert query("SELECT * FROM refunds ORDER BY id") == expected
