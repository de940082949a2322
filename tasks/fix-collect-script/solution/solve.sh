#!/bin/bash
set -euo pipefail

cp "$(dirname "$0")/collect.sh" /app/collect.sh
