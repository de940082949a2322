import stat
from pathlib import Path

import pytest

SITE = Path("/app/site")
LINK = "public/banner.txt"
FOLDERS = {
    ".": 0o750,
    "bin": 0o750,
    "public": 0o750,
    "public/secrets": 0o750,
    "secrets": 0o700,
    "secrets/old": 0o700,
    "uploads": 0o2770,
    "uploads/2024": 0o2770,
}
DOCUMENTS = {
    ".env": 0o640,
    "bin/notes.sh": 0o640,
    "public/index.html": 0o640,
    "public/price list.html": 0o640,
    "public/secrets/recipes.html": 0o640,
    "secrets/settings.ini": 0o600,
    "uploads/2024/scan.txt": 0o660,
}
SCRIPTS = {
    "bin/deploy": 0o750,
    "bin/clear cache.sh": 0o750,
    "secrets/old/rotate.sh": 0o600,
    "uploads/run.sh": 0o660,
}
MODES = FOLDERS | DOCUMENTS | SCRIPTS


def access(path):
    return path.owner(), path.group(), oct(stat.S_IMODE(path.lstat().st_mode))


@pytest.mark.parametrize("name", MODES)
def test_owner_and_mode(name):
    assert access(SITE / name) == ("root", "www-data", oct(MODES[name]))


def test_nothing_added_removed_or_edited():
    assert {str(path.relative_to(SITE)) for path in [SITE, *SITE.rglob("*")]} == {*MODES, LINK}
    for name in DOCUMENTS:
        assert (SITE / name).read_text() == f"contents of {name}\n"
    for name in SCRIPTS:
        assert (SITE / name).read_text() == f"#!/bin/sh\n# {name}\n"


def test_link_and_its_target_are_untouched():
    banner = Path("/app/shared/banner.txt")
    assert (SITE / LINK).resolve() == banner
    assert access(banner) == ("root", "root", "0o644")
    assert banner.read_text() == "Back soon.\n"
