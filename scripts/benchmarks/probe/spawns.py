"""The floor under a command: prints the seconds that each of so many `bash -c true` takes."""

import os
import shutil
import sys
import time

bash = shutil.which("bash") or "/bin/bash"
for _ in range(int(sys.argv[1])):
    began = time.perf_counter()
    _, status = os.waitpid(os.posix_spawn(bash, ["bash", "-c", "true"], os.environ), 0)
    print(time.perf_counter() - began)
    assert status == 0
