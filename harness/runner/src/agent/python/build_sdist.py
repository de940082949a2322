"""Takes one step in building an sdist. It runs in a container that has no network.

Arguments: the step's name, and for a hook the backend and the folders that it is imported from.
A step's answer is left in a file, since a backend may print anything.
"""

import importlib
import json
import os
import shutil
import sys
import zipfile
from pathlib import Path
from typing import Any

ARCHIVE = "/sdist"
WORK = Path("/tmp/build")
ANSWER = WORK / "answer"
COMPILED = {".c", ".cc", ".cpp", ".cxx", ".pyx"}


def source_folder() -> Path:
    entries = list((WORK / "source").iterdir())
    folders = [entry for entry in entries if entry.is_dir()]
    is_wrapped = len(folders) == 1 and not {"setup.py", "pyproject.toml"} & {
        e.name for e in entries
    }
    return folders[0] if is_wrapped else WORK / "source"


def unpack() -> object:
    """Answers with the text of `pyproject.toml`, and whether there is code to compile."""
    shutil.unpack_archive(ARCHIVE, WORK / "source", "zip" if zipfile.is_zipfile(ARCHIVE) else "tar")
    project = source_folder() / "pyproject.toml"
    text = project.read_text("utf-8") if project.exists() else ""
    return [text, any(file.suffix in COMPILED for file in source_folder().rglob("*"))]


def load_backend(name: str, *folders: str) -> Any:
    os.chdir(source_folder())
    sys.path[:0] = [os.path.abspath(folder) for folder in folders]
    module, _, attributes = name.partition(":")
    backend = importlib.import_module(module)
    for attribute in filter(None, attributes.split(".")):
        backend = getattr(backend, attribute)
    return backend


def more_requirements(backend: Any) -> object:
    """Answers with what the backend needs besides that which `pyproject.toml` lists."""
    return getattr(backend, "get_requires_for_build_wheel", list)()


def build(backend: Any) -> object:
    """Answers with the name of the wheel."""
    (WORK / "wheel").mkdir()
    return backend.build_wheel(str(WORK / "wheel"))


def main(step: str, *backend: str) -> None:
    hooks = {"requirements": more_requirements, "build": build}
    answer = unpack() if step == "unpack" else hooks[step](load_backend(*backend))
    ANSWER.write_text(json.dumps(answer))


if __name__ == "__main__":
    main(*sys.argv[1:])
