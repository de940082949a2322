"""Files and folders make the round trip unchanged."""

import os
import tempfile
from pathlib import Path


def contents(root):
    def describe(path):
        if path.is_symlink():
            return os.readlink(path)
        return path.is_file() and (path.read_bytes(), path.stat().st_mode)

    return {path.relative_to(root): describe(path) for path in root.rglob("*")}


class Agent:
    async def run(self, instruction, environment, context):
        here = Path(tempfile.mkdtemp())
        tree = here / "tree"
        (tree / "deep/empty folder").mkdir(parents=True)
        (tree / "deep/two pieces exactly").write_bytes(os.urandom(1 << 20))
        (tree / os.fsdecode(b"not utf-8 \xff")).touch()
        (tree / "link").symlink_to("nowhere")
        (tree / "run.sh").write_text("#!/bin/sh\necho ran\n")
        (tree / "run.sh").chmod(0o755)

        environment.default_user = 1234  # Copies act as root all the same.
        await environment.upload_dir(tree, "/opt/new/tree")
        assert (await environment.exec("/opt/new/tree/run.sh")).stdout == "ran\n"
        for _ in range(2):
            await environment.download_dir("/opt/new/tree", here / "back")
            assert contents(here / "back") == contents(tree)

        await environment.upload_file(str(tree / "run.sh"), "/opt")
        await environment.download_file("/opt/run.sh", here)
        assert (here / "run.sh").read_text() == (tree / "run.sh").read_text()

        assert await environment.is_file("/opt/run.sh") and await environment.is_dir("/opt")
        for path in ("", "/missing", "/opt/run.sh/below", "/opt/new/tree/link"):
            assert not await environment.is_file(path) and not await environment.is_dir(path)

        try:
            await environment.download_file("/missing", here / "run.sh")
        except RuntimeError as error:
            assert "/missing" in str(error) and (here / "run.sh").stat().st_size
            return "kept"
