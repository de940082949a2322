"""Runs pip, patched in the ways that it has no options for.

Arguments: the target's Python version, its architecture, and pip's own arguments.

pip is always told to take only wheels, so it runs no package's code. If it fails because a package
has only an sdist, that is saved as the file `sdist`, and the last line printed names it.
"""

import hashlib
import logging
import sys
from importlib import import_module
from typing import Any
from urllib.parse import urlsplit

UNSATISFIABLE = 65
NEEDS_BUILD = 66
MAX_SDIST_BYTES = 512 << 20


def evaluate_markers_for(version: str, arch: str) -> None:
    """pip picks wheels for the target, but would evaluate markers for the host's Python."""
    markers: Any = import_module("pip._vendor.packaging.markers")
    target = {
        **markers.default_environment(),
        "implementation_name": "cpython",
        "os_name": "posix",
        "platform_machine": arch,
        "platform_python_implementation": "CPython",
        "platform_system": "Linux",
        "sys_platform": "linux",
    }
    if target["python_version"] != version:
        full = f"{version}.0"
        target.update(python_version=version, python_full_version=full, implementation_version=full)
    markers.default_environment = target.copy


def check_requires_python_for(version: str) -> None:
    """An older `pip install` checks a wheel's `Requires-Python` against the host's Python."""
    install: Any = import_module("pip._internal.commands.install").InstallCommand
    make = install.make_resolver
    target = {"py_version_info": tuple(map(int, version.split(".")))}
    install.make_resolver = staticmethod(lambda **kwargs: make(**{**kwargs, **target}))


def refuse_direct_urls() -> None:
    """A wheel may depend on source code at a URL, which pip builds despite --only-binary."""
    requirement = import_module("pip._internal.req.req_install").InstallRequirement
    refusal = import_module("pip._internal.exceptions").InstallationError
    create = requirement.__init__

    def checked(self: Any, *args: Any, **kwargs: Any) -> None:
        create(self, *args, **kwargs)
        if self.req is not None and self.req.url:
            raise refusal(f"a package depends on {self.req.name} by URL")

    requirement.__init__ = checked


def watch_requests(outages: "list[str]") -> None:
    """Records failed requests. pip itself reports an index that is down as a missing package."""
    session = import_module("pip._vendor.requests").Session
    send = session.send

    def watched(self: Any, request: Any, **kwargs: Any) -> Any:
        host = urlsplit(request.url).hostname or "the package index"
        try:
            response = send(self, request, **kwargs)
        except Exception as error:
            outages.append(f"pip got no answer from {host} ({type(error).__name__})")
            raise
        if response.status_code >= 400 and response.status_code != 404:
            outages.append(f"pip got HTTP {response.status_code} from {host}")
        return response

    session.send = watched


def watch_failures(outages: "list[str]") -> None:
    """Records a full disk or a broken download. pip exits as it does for a malformed package."""

    def note(_: logging.LogRecord) -> bool:
        error = sys.exc_info()[1]
        kind = f"{type(error).__module__}.{type(error).__name__}"
        if "urllib3" in kind or "IncompleteDownload" in kind:
            outages.append("a download broke off")
        elif isinstance(error, OSError):
            outages.append(f"pip failed: {error.strerror or kind}")
        return True

    logging.getLogger("pip._internal.cli.base_command").addFilter(note)


def watch_searches(misses: "list[tuple[Any, ...]]") -> None:
    """Records each search that finds no wheel."""
    finder = import_module("pip._internal.index.package_finder").PackageFinder
    find = finder.find_best_candidate

    def watched(self: Any, project_name: str, specifier: Any = None, hashes: Any = None) -> Any:
        found = find(self, project_name, specifier, hashes)
        if found.best_candidate is None:
            misses.append((self, project_name, specifier, hashes))
        return found

    finder.find_best_candidate = watched


def save_sdist(finder: Any, name: str, specifier: Any, hashes: Any) -> "int | str | None":
    """Repeats a search among sdists. Returns the exit code, or None if there is no such sdist."""
    formats = import_module("pip._internal.models.format_control").FormatControl({":all:"}, set())
    preferences = import_module("pip._internal.models.selection_prefs").SelectionPreferences
    collector = finder._link_collector
    sdists = type(finder).create(
        collector, preferences(allow_yanked=True, format_control=formats), finder.target_python
    )
    found = sdists.find_best_candidate(name, specifier, hashes).best_candidate
    if found is None:
        return None
    label = f"{name} {found.version}"
    response = collector.session.get(
        found.link.url_without_fragment, headers={"Accept-Encoding": "identity"}, stream=True
    )
    if response.status_code != 200:
        return f"the index lists the source of {label}, and gave HTTP {response.status_code} for it"
    with open("sdist", "wb") as file:
        # Reading the raw stream keeps a `.tar.gz` compressed, whatever the server calls it.
        while chunk := response.raw.read(1 << 20):
            if file.tell() > MAX_SDIST_BYTES:
                return refuse(f"the source of {label} is over {MAX_SDIST_BYTES >> 20} MiB")
            file.write(chunk)
        size = file.tell()
    if int(response.headers.get("Content-Length", size)) != size:
        return "a download broke off"
    if found.link.hash and hash_of_sdist(found.link.hash_name) != found.link.hash:
        return f"the download of {label} is damaged"
    algorithms = ("sha256", "sha384", "sha512")
    if hashes and not any(hashes.is_hash_allowed(it, hash_of_sdist(it)) for it in algorithms):
        return refuse(f"the index's file for {label} has none of the hashes that are listed")
    print(label, file=sys.stderr)
    return NEEDS_BUILD


def hash_of_sdist(algorithm: str) -> str:
    digest = hashlib.new(algorithm)
    with open("sdist", "rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()


def refuse(why: str) -> int:
    print(f"REFUSED: {why}", file=sys.stderr)
    return UNSATISFIABLE


def main() -> "int | str":
    version, arch, *arguments = sys.argv[1:]
    try:
        pip = import_module("pip._internal.cli.main")
    except ImportError:
        return "python3 has no pip; install it"
    check_requires_python_for(version)
    evaluate_markers_for(version, arch)
    refuse_direct_urls()
    outages: list[str] = []
    watch_requests(outages)
    watch_failures(outages)
    misses: list[tuple[Any, ...]] = []
    watch_searches(misses)
    if pip.main(arguments) == 0:
        return 0
    for miss in list(misses):
        code = None if outages else save_sdist(*miss)
        if code is not None:
            return code
    return outages[-1] if outages else UNSATISFIABLE


sys.exit(main())
