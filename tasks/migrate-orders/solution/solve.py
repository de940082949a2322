import sqlite3
from datetime import datetime
from decimal import Decimal

db = sqlite3.connect("/app/data/shop.db")
orders = sorted(
    (
        datetime.strptime(placed, "%d/%m/%Y").date().isoformat(),
        order_id,
        store.strip().upper(),
        city,
        int(Decimal(total.lstrip("$").replace(",", "")) * 100),
    )
    for order_id, store, city, total, placed in db.execute("SELECT * FROM orders")
)

# Renaming the old table instead would drag the foreign key of refunds along with it.
db.executescript("""
BEGIN;
DROP TABLE orders;
CREATE TABLE stores (id INTEGER PRIMARY KEY, code TEXT NOT NULL UNIQUE, city TEXT NOT NULL);
CREATE TABLE orders (
    id INTEGER PRIMARY KEY,
    store_id INTEGER NOT NULL REFERENCES stores (id),
    total_cents INTEGER NOT NULL,
    placed_on TEXT NOT NULL
);
PRAGMA user_version = 2;
""")
for placed_on, order_id, code, city, cents in orders:
    db.execute(
        "INSERT INTO stores (code, city) VALUES (?, ?) "
        "ON CONFLICT (code) DO UPDATE SET city = excluded.city",
        (code, city),
    )
    db.execute(
        "INSERT INTO orders SELECT ?, id, ?, ? FROM stores WHERE code = ?",
        (order_id, cents, placed_on, code),
    )
db.commit()
