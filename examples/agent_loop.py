"""An agent's loop: propose code, test it in a sandbox, and feed the failure back until the tests pass.

`propose` stands where a model would. It replays two answers, so that this runs without an API key.
"""

from sandfarm import Client

TASK = "Write median(values) in solution.py."
TESTS = """
from solution import median
assert median([3, 1, 2]) == 2
assert median([4, 1, 2, 3]) == 2.5, "of an even number of values, take the mean of the middle two"
"""
ANSWERS = iter(["def median(values): return sorted(values)[len(values) // 2]", "from statistics import median"])


def propose(conversation: list[str]) -> str:
    return next(ANSWERS)


with Client().create("base") as sandbox:
    sandbox.files.write("tests.py", TESTS)
    conversation = [TASK]
    for attempt in range(1, 6):
        code = propose(conversation)
        sandbox.files.write("solution.py", code)
        result = sandbox.run("python3 -B tests.py", timeout=60)
        if result.exit_code == 0:
            print(f"attempt {attempt} passed")
            break
        feedback = result.stderr or result.reason
        print(f"attempt {attempt} failed: {feedback.splitlines()[-1]}")
        conversation += [code, feedback]
