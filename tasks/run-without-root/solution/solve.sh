#!/bin/bash
set -euo pipefail

mkdir -p ~/.config/stocktake /app/reports
cat >~/.config/stocktake/config.ini <<END
[paths]
reports = /app/reports
lock = $HOME/.stocktake.lock
END
stocktake
