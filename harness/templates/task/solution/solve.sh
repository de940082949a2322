#!/bin/bash
# The reference solution, which `-a oracle` runs. No other agent sees it.
set -euo pipefail

awk '{ total += $1 } END { print total }' /app/numbers.txt >/app/total.txt
