"""Does all that could harm the bridge, the report or the exit."""

import asyncio
import os
import subprocess
import sys
import threading
import time

import main  # The submission's own, though the driver has a file of that name.

asyncio.run(asyncio.sleep(0))
print("printed on import \udcff")


class Agent:
    def __init__(self, logs_dir):
        self.notes = open(logs_dir / "notes.txt", "w")

    def run(self, task, sandbox, report):
        assert main.OWN and sys.stdin.read() == ""
        os.write(1, b'{"method": "finish"}\n')
        subprocess.run("cat; echo printed by a child", shell=True, close_fds=False, check=True)
        threading.Thread(target=time.sleep, args=[600]).start()
        self.notes.write("never closed")
        assert asyncio.run(sandbox.exec("echo ok")).stdout == "ok\n"

        report.n_input_tokens, report.n_output_tokens, report.n_cache_tokens = 12.0, 3, -1
        report.cost_usd = float("nan")
        report.metadata = {(1, 2): float("inf"), "huge": 10**400, "set": {b"x"}}
        return "kept\udcff"
