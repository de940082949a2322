#!/bin/bash
set -euo pipefail

replay-checks | grep -F 'attempt=3 result=FAIL' | grep -o 'check-[0-9]*' | sort >/app/failed.txt
