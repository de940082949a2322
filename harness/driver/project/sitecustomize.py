"""Lets a Python that the agent starts import the agent's project.

drydock writes the project's metadata and scripts beside this file.
"""

import os
import sys

sys.path.extend(filter(None, os.environ.get("DRYDOCK_PROJECT_PATH", "").split(os.pathsep)))
