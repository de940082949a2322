#!/bin/bash
set -euo pipefail

useradd --create-home --shell /bin/bash dev
chown dev: /app
install -m 755 /tmp/stocktake.py /usr/local/bin/stocktake

mkdir -p /srv/counts /var/lib/stocktake
printf 'bolts 120\nnuts 75\n' >/srv/counts/north.txt
printf 'nuts 30\nwashers 410\nbolts 8\n' >/srv/counts/south.txt
cat >/etc/stocktake.ini <<'END'
[paths]
counts = /srv/counts
reports = /var/lib/stocktake
lock = /run/stocktake.lock
END
