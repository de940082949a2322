import subprocess

import pytest

ENV = {"PATH": "/usr/local/bin:/usr/bin:/bin"}
IMPORTS = "from depot import money, parcel, units; from depot.shipping import limits, rates"


@pytest.fixture(scope="module", autouse=True)
def hand_over():
    """Artifacts arrive owned by root, whatever their modes."""
    subprocess.run(["chown", "-R", "nobody:nogroup", "/app"], check=True)


def as_nobody(*command, stdin="", cwd="/"):
    """Run something the agent controls, without the right to read tests or write the reward."""
    result = subprocess.run(
        command,
        input=stdin,
        cwd=cwd,
        env=ENV,
        user="nobody",
        group="nogroup",
        extra_groups=[],
        capture_output=True,
        text=True,
        timeout=10,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def evaluate(expression, before="pass"):
    code = f"{before}; {IMPORTS}; print(repr(({expression})))"
    return as_nobody("python3", "-c", code, cwd="/app").strip()


def test_new_names():
    assert evaluate("units.to_grams(3, 'lb'), units.to_grams('5', 'oz')") == "(1361, 142)"


def test_old_names_are_gone():
    assert evaluate("find_spec('depot.util')", "from importlib.util import find_spec") == "None"
    modules = "(depot, parcel, units, limits, rates)"
    leftovers = f"[n for m in {modules} for n in ('conv', 'util') if hasattr(m, n)]"
    assert evaluate(leftovers, "import depot") == "[]"


def test_other_names_are_kept():
    kept = "money.conv(500, 'GBP'), units.convenient(1500), units.GRAMS['kg'], limits.MAX_GRAMS"
    assert evaluate(kept) == "(400, '1.5 kg', 1000, 20000)"


def test_callers_use_the_new_function():
    calls = "parcel.label([(30, 'kg')]), rates.quote(30, 'kg', 'USD'), limits.accepts(30, 'kg')"
    assert evaluate(calls) == "('30 kg', 4125, False)"
    replace = "import depot.units; depot.units.to_grams = lambda amount, unit: 200"
    assert evaluate(calls, replace) == "('200 g', 400, True)"


@pytest.mark.parametrize(
    ("arguments", "output"),
    [("weigh 7 oz", "198"), ("exchange 200 USD", "250"), ("quote 1 kg GBP", "320")],
)
def test_command_line(arguments, output):
    assert as_nobody("python3", "-m", "depot", *arguments.split(), cwd="/app").strip() == output
