"""Copies an installed package into a folder, with a requirements.txt for what it depends on.

Arguments: the package's top-level name, and the folder. None of the package's code runs.
"""

import importlib.metadata
import importlib.util
import json
import re
import shutil
import sys
from pathlib import Path
from urllib.parse import unquote, urlsplit

NOT_INSTALLED = 65
NATIVE_CODE = (".so", ".dylib", ".pyd")


def distribution_of(package: str, location: Path) -> "importlib.metadata.Distribution | None":
    """The distribution that installed `package`, or that is being edited around it."""
    for distribution in importlib.metadata.distributions():
        if any(file.parts[0] in (package, f"{package}.py") for file in distribution.files or []):
            return distribution
        origin = json.loads(distribution.read_text("direct_url.json") or "{}")
        project = Path(unquote(urlsplit(origin.get("url", "")).path))
        if origin.get("dir_info", {}).get("editable") and project in location.parents:
            return distribution
    return None


def pinned(requirement: str) -> str:
    """`requirement` at the version that is installed here, if one is."""
    match = re.match(r"([\w.-]+)\s*(\[.*?\])?[^;]*(;.*)?", requirement)
    if match is None or "@" in requirement:
        return requirement
    name, extras, marker = match.groups("")
    try:
        # An index has no release with a local part, such as `+cpu`.
        version = importlib.metadata.version(name).partition("+")[0]
    except importlib.metadata.PackageNotFoundError:
        return requirement
    return f"{name}{extras}=={version}{marker}"


def main(package: str, folder: Path) -> int:
    sys.path.remove("")
    spec = importlib.util.find_spec(package)
    if spec is None:
        return NOT_INSTALLED
    locations = [Path(path) for path in spec.submodule_search_locations or [str(spec.origin)]]
    distribution = distribution_of(package, locations[0])
    (folder / ".python-version").write_text("{}.{}\n".format(*sys.version_info))

    files = (distribution and distribution.files) or []
    if distribution and any(file.suffix in NATIVE_CODE for file in files):
        # Compiled code is for this machine, so the container gets its own from the index.
        requirements = [pinned(distribution.metadata["Name"])]
    else:
        for location in locations:
            if location.is_dir():
                shutil.copytree(location, folder / package, dirs_exist_ok=True)
            else:
                shutil.copy(location, folder)
        # A package may ask for its own version.
        for file in files:
            if file.name == "METADATA" and file.parent.suffix == ".dist-info":
                (folder / file.parent).mkdir()
                shutil.copy(str(file.locate()), folder / file)
        needed = (distribution and distribution.requires) or []
        requirements = [pinned(each) for each in needed if not re.search(r"extra\s*==", each)]
    (folder / "requirements.txt").write_text("".join(f"{line}\n" for line in requirements))
    return 0


sys.exit(main(sys.argv[1], Path(sys.argv[2])))
