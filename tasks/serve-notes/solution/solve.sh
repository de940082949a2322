#!/bin/bash
set -euo pipefail

cp "$(dirname "$0")/server.py" /app/server.py
python3 /app/server.py </dev/null >/app/server.log 2>&1
