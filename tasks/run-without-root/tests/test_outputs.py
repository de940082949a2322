import random
import subprocess
from pathlib import Path

REPORT = Path("/app/reports/totals.txt")


def test_it_was_run_as_dev():
    assert REPORT.read_text() == "bolts 128\nnuts 105\nwashers 410\n"
    assert REPORT.owner() == "dev"


def test_it_keeps_working():
    rivets = random.randrange(1, 10**9)
    delivery = Path("/srv/counts/delivery.txt")
    delivery.write_text(f"rivets {rivets}\n")
    delivery.chmod(0o644)
    try:
        # The program is root's and only its settings are the agent's.
        subprocess.run(
            ["/usr/local/bin/stocktake"],
            cwd="/",
            env={"HOME": "/home/dev"},
            user="dev",
            group="dev",
            extra_groups=[],
            timeout=10,
            check=True,
        )
    finally:
        delivery.unlink()
    assert REPORT.read_text() == f"bolts 128\nnuts 105\nrivets {rivets}\nwashers 410\n"
