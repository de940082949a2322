"""Runs the Python agent in the working directory: `python3 -u main.py module:Class [STAGE]`."""

import os
import sys

sys.dont_write_bytecode = True

# Import the package, then take this folder off `sys.path`. The package can still find its own
# modules, and `_drydock` is the only module name that a submission cannot use.
HERE = os.path.dirname(os.path.realpath(__file__))
sys.path.insert(0, HERE)
__import__("_drydock")
sys.path[:] = [folder for folder in sys.path if os.path.realpath(folder) != HERE]

if __name__ == "__main__":
    import_path = sys.argv[1] if len(sys.argv) > 1 else "agent:Agent"
    stage = sys.argv[2] if len(sys.argv) > 2 else "ordinary"
    if stage == "checking":
        from _drydock import check

        check.main(import_path)
    else:
        from _drydock import runner

        runner.main(import_path, stage)
