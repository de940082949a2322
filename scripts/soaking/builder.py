"""The soak's own images, and a `docker` command whose builds can be made to fail."""

from __future__ import annotations

import shlex
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .engine import SoakError, docker

_WRAPPER = """#!/bin/sh
case $1 in build | buildx)
  if [ -e {broken} ]; then
    echo >> {refused}
    echo 'ERROR: no builder "gone" found' >&2
    exit 1
  fi
esac
exec {docker} "$@"
"""


class Builder:
    def __init__(self, folder: Path) -> None:
        # Put this first on drydock's PATH.
        self.bin = folder / "bin"
        self._label = f"drydock-soak={folder.name}"
        self._broken, self._refused = self.bin / "broken", self.bin / "refused"
        if (real := shutil.which("docker")) is None:
            raise SoakError("the soak needs the docker command")
        paths = {"broken": self._broken, "refused": self._refused, "docker": real}
        quoted = {name: shlex.quote(str(path)) for name, path in paths.items()}
        self.bin.mkdir()
        (self.bin / "docker").write_text(_WRAPPER.format(**quoted))
        (self.bin / "docker").chmod(0o755)

    def dockerfile(self) -> str:
        """A Dockerfile whose image belongs to this soak alone."""
        return f"FROM drydock-base\nLABEL {self._label}\n"

    def remove_images(self) -> None:
        """Removes the images of `dockerfile`, so that drydock has to build them again."""
        listed = docker("images", "--quiet", "--filter", f"label={self._label}")
        for image in set(listed.stdout.split()):
            docker("rmi", "--force", image)

    @contextmanager
    def broken(self) -> Iterator[None]:
        self._refused.unlink(missing_ok=True)
        self._broken.touch()
        try:
            yield
        finally:
            self._broken.unlink()

    def has_refused(self) -> bool:
        """Whether a build has failed since the builder was last broken."""
        return self._refused.exists()
