"""What `environment.exec` promises. A broken promise crashes the agent, which names the line."""

import asyncio
import threading
from pathlib import Path


async def refusal(call):
    try:
        await call()
    except Exception as error:
        return error
    raise AssertionError("nothing was raised")


class Agent:
    async def run(self, instruction, environment, context):
        for check in (results, refusals, large_messages, concurrency):
            await check(environment)
        # More than drydock reads at once: they must not hold up the agent's end.
        self.left_running = [asyncio.create_task(environment.exec("sleep 600")) for _ in range(70)]
        await asyncio.sleep(0.1)
        return "kept"


async def results(environment):
    run = environment.exec
    result = await run("echo out; echo err >&2; printf '\\377'; exit 3")
    assert (result.stdout, result.stderr, result.return_code) == ("out\nerr\n\ufffd", None, 3)
    assert not result.truncated and not result.out_of_memory
    assert (await run("true", timeout_sec=0)).stdout is None
    assert (await run("true", timeout_sec=float("inf"))).return_code == 0

    result = await run('echo "$PWD $N $(id -u)"', Path("/tmp"), {"N": 1}, 30, 1234)
    assert result.stdout == "/tmp 1 1234\n"
    with environment.with_default_user(77), environment.scoped_exec_env({"N": "scoped"}):
        assert (await run("echo $N $(id -u)", env={"N": "own"})).stdout == "scoped 77\n"
        assert (await run("id -u", user=0)).stdout == "0\n"


async def refusals(environment):
    run = environment.exec
    error = await refusal(lambda: run("sleep 60", timeout_sec=0.1))
    assert (type(error), str(error)) == (RuntimeError, "Command timed out after 0.1 seconds")
    assert type(await refusal(lambda: run("true", timeout=5))) is TypeError
    assert type(await refusal(lambda: run("a\0b"))) is ValueError
    assert type(await refusal(lambda: run("#" * (40 << 20)))) is ValueError
    for result in (await run("true", cwd="/missing"), await run("true", user="missing")):
        assert result.return_code == 126 and "missing" in result.stdout


async def large_messages(environment):
    result = await environment.exec("yes | head -c 12000000; echo end")
    assert result.truncated and result.stdout.endswith("end\n")
    command = "yes | head -c 1000000 #" + "x" * 1_000_000
    outputs = await asyncio.gather(*(environment.exec(command) for _ in range(6)))
    assert {len(output.stdout) for output in outputs} == {1_000_000}


async def concurrency(environment):
    outputs = await asyncio.gather(*(environment.exec(f"echo {n}") for n in range(150)))
    assert [int(output.stdout) for output in outputs] == list(range(150))

    await refusal(lambda: asyncio.wait_for(environment.exec("sleep 0.1; echo late"), 0.01))
    assert (await environment.exec("sleep 0.2; echo mine")).stdout == "mine\n"

    loop = asyncio.get_running_loop()
    through_the_loop = asyncio.run_coroutine_threadsafe(environment.exec("echo a"), loop)
    assert (await asyncio.to_thread(through_the_loop.result)).stdout == "a\n"

    # A thread with a loop of its own, while this one is blocked.
    outputs = []
    thread = threading.Thread(target=lambda: outputs.append(asyncio.run(environment.exec("true"))))
    thread.start()
    thread.join()
    assert outputs[0].return_code == 0
