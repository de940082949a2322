"""Sums up the access logs in /app/logs."""

import gzip
import json
from datetime import datetime, timezone
from pathlib import Path
from statistics import mode

requests = []
for log in Path("/app/logs").iterdir():
    raw = log.read_bytes()
    text = (gzip.decompress(raw) if raw.startswith(b"\x1f\x8b") else raw).decode()
    requests += [line.split() for line in text.splitlines() if line.endswith("ms")]

times = [datetime.fromisoformat(fields[0]).astimezone(timezone.utc) for fields in requests]
failed = [fields[2].split("?")[0] for fields in requests if int(fields[3]) >= 500]
waits = sorted(int(fields[4][:-2]) for fields in requests)
report = {
    "requests": len(requests),
    "server_errors": len(failed),
    "worst_paths": sorted(set(failed), key=failed.count, reverse=True)[:3],
    "busiest_hour": mode(time.isoformat()[:13] for time in times),
    "p95_ms": waits[(95 * len(waits) + 99) // 100 - 1],
}
Path("/app/summary.json").write_text(json.dumps(report))
