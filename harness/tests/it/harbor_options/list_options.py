"""Prints the options of `harbor run` as JSON, from the source of the Harbor that is installed."""

import ast
import importlib.util
import json
from pathlib import Path

source = Path(importlib.util.find_spec("harbor").origin).parent / "cli" / "jobs.py"
functions = [node for node in ast.parse(source.read_text()).body if isinstance(node, ast.FunctionDef)]
(command,) = [function for function in functions if function.name == "build_job_config"]
options = []
for parameter in command.args.args:
    kind, option = parameter.annotation.slice.elts
    names = [name for argument in option.args for name in argument.value.split("/")]
    names = names or ["--" + parameter.arg.replace("_", "-")]
    options.append({"names": names, "takes_value": not ast.unparse(kind).startswith("bool")})
print(json.dumps(options))
