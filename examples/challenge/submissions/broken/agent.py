"""Has no class named Agent, so it is rejected before anything runs."""


def run(instruction: str) -> str:
    return instruction
