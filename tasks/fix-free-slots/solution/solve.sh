#!/bin/bash
set -euo pipefail

cd /app/slots
sed -i 's/> min_minutes/>= min_minutes/' __init__.py
sed -i \
  -e 's/(merged\[-1\]\[0\], end)/(merged[-1][0], max(merged[-1][1], end))/' \
  -e 's/if start > cursor:/if min(start, high) > cursor:/' \
  -e 's/yield cursor, start/yield cursor, min(start, high)/' \
  -e 's/cursor = end/cursor = max(cursor, end)/' \
  intervals.py
