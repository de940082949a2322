"""The build backend of a test's sdist. Its wheel says what the build could see and reach.

The test defines NAME, NEEDS, LISTENER and TRACE above this text.
"""
import os, socket, subprocess, urllib.request, zipfile

import tool  # It is among the build's requirements.

try:
    open(TRACE, "w").close()
except OSError:
    pass


def get_requires_for_build_wheel(config_settings=None):
    return ["latetool"]


def build_wheel(folder, config_settings=None, metadata_directory=None):
    import latetool

    try:
        urllib.request.urlopen(LISTENER, timeout=5)
    except OSError:
        pass
    seen = {
        "uid": os.getuid(),
        "interfaces": [line.split()[0] for line in open("/proc/net/route").readlines()[1:]],
        "variables": subprocess.getoutput("cat /proc/*/environ"),
    }
    name, info = f"{NAME}-1-py3-none-any.whl", f"{NAME}-1.dist-info"
    with zipfile.ZipFile(os.path.join(folder, name), "w") as wheel:
        wheel.writestr(f"{NAME}.py", f"SEEN = {seen!r}")
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {NAME}\nVersion: 1\n{NEEDS}\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{info}/RECORD", "")
    return name
