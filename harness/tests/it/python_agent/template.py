"""Runs the template agent against a model server, with no gateway between, and says how it ended.

Its arguments are the template's folder and the server's URL.
"""

import asyncio
import sys
import time
from pathlib import Path
from types import SimpleNamespace

sys.path.insert(0, sys.argv[1])
import agent

pauses = []
time.sleep = pauses.append
env = {"LLM_MODEL": "m", "OPENAI_BASE_URL": sys.argv[2], "OPENAI_API_KEY": "k"}
context = SimpleNamespace(env=env, deadline=time.time())
try:
    ending = "returned " + asyncio.run(agent.Agent(Path(".")).run("Go.", None, context))
except Exception as error:
    ending = f"raised {error}"
print(pauses, ending)
