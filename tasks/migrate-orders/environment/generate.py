import sqlite3
from datetime import date, timedelta
from pathlib import Path

CITIES = {
    "AX1": ("Leeds", "Leeds"),
    "BR2": ("Porto", "Braga"),
    "CK3": ("Ghent", "Ghent"),
    "DM4": ("Turku", "Espoo"),
    "EV5": ("Lyon", "Nantes"),
}

Path("/app/data").mkdir()
db = sqlite3.connect("/app/data/shop.db")
db.executescript("""
CREATE TABLE orders (id INTEGER PRIMARY KEY, store TEXT, city TEXT, total TEXT, placed TEXT);
CREATE TABLE refunds (
    id INTEGER PRIMARY KEY,
    order_id INTEGER NOT NULL REFERENCES orders (id),
    reason TEXT NOT NULL
);
PRAGMA user_version = 1;
""")
for n in range(1, 401):
    code = list(CITIES)[n % 5]
    day = n * 37 % 401
    dollars, cents = divmod(n * 7919 % 250_000, 100)
    total = [f"${dollars:,}.{cents:02}", f"{dollars}.{cents:02}".rstrip("0").rstrip(".")][n % 2]
    placed = date(2023, 1, 1) + timedelta(days=day)
    spelling = [code, code.lower(), f" {code} "][n % 3]
    db.execute(
        "INSERT INTO orders VALUES (?, ?, ?, ?, ?)",
        (n * 3, spelling, CITIES[code][day > 370], total, f"{placed:%d/%m/%Y}"),
    )
for n in range(1, 21):
    db.execute("INSERT INTO refunds VALUES (?, ?, ?)", (n, n * 57, ["damaged", "late"][n % 2]))
db.commit()
