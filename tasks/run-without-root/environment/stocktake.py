#!/usr/bin/python3 -I
"""Add up stock counts. Settings: /etc/stocktake.ini, then ~/.config/stocktake/config.ini."""

import argparse
import configparser
import fcntl
import sys
from collections import Counter
from pathlib import Path

argparse.ArgumentParser(description=__doc__).parse_args()
config = configparser.ConfigParser()
config.read(["/etc/stocktake.ini", Path.home() / ".config/stocktake/config.ini"])
paths = config["paths"]

try:
    with open(paths["lock"], "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        totals = Counter()
        for file in Path(paths["counts"]).glob("*.txt"):
            for line in file.read_text().splitlines():
                item, count = line.split()
                totals[item] += int(count)
        report = "".join(f"{item} {count}\n" for item, count in sorted(totals.items()))
        Path(paths["reports"], "totals.txt").write_text(report)
except OSError as error:
    sys.exit(f"stocktake: {error}")
