"""Usage: python3 -m depot COMMAND [ARGUMENT...]"""

import json
import pkgutil
import sys
from pathlib import Path

commands = json.loads(Path(__file__).with_name("commands.json").read_text())
print(pkgutil.resolve_name(commands[sys.argv[1]])(*sys.argv[2:]))
