import pytest

from tests.support.judging import ADD, RIGHT, WRONG, evaluate

SUMS = {"input_output": '{"inputs": ["2 3\\n", ["10 20"], "1 1"], "outputs": ["5\\n", ["30"], "2"]}'}
SEVENTHS = {"inputs": [""], "outputs": ["0.2857143"]}


@pytest.mark.parametrize("strict", [False, None], ids=["shared", "default"])
def test_every_verdict_and_the_batch_goes_on_after_each(judge, strict):
    programs = {
        "    while True: pass\n": "timeout",
        "    import time; time.sleep(600)\n": "timeout",
        "    import os\n    for _ in range(3): os.fork()\n    while True: pass\n": "timeout",
        "    while True: print('x' * 1000)\n": "timeout",
        "    return len(b'x' * 2_000_000_000)\n": "out_of_memory",
        "    return a +\n": "compile_error",
        "    import ctypes; ctypes.string_at(0)\n": "failed",
        "    raise ValueError('\\udc80')\n": "failed",
        WRONG: "failed",
        "    import time; time.sleep(1.2)\n" + RIGHT: "passed",  # Sleeping is not CPU time.
    }

    rows = judge(ADD, *programs, timeout=1, memory_mib=256, strict=strict)

    assert [row["verdict"] for row in rows] == list(programs.values())
    assert [(row["passed"], row["result"]) for row in (rows[0], rows[-2], rows[-1])] == [
        (False, "timed out"),
        (False, "failed: AssertionError"),
        (True, "passed"),
    ]
    assert "assert candidate(2, 3) == 5" in rows[-2]["output"]
    assert not [row["output"] for row in rows if "sandfarm_guest" in row["output"]]


@pytest.mark.full
def test_a_busy_host_does_not_turn_a_right_program_into_a_timeout(container_farm, verdicts):
    burners = [container_farm.client.create() for _ in range(10)]
    try:
        for sandbox in burners:
            sandbox.run("timeout 60 sh -c 'while :; do :; done' &")
        spin = "    import time\n    while time.process_time() < 0.7: pass\n" + RIGHT

        assert verdicts(ADD, spin, timeout=1) == ["passed"]
    finally:
        for sandbox in burners:
            sandbox.delete()


def test_programs_on_stdin_and_stdout_get_a_result_for_each_test(judge):
    rows = judge(
        SUMS,
        "import sys\nsys.stdout.buffer.write(b'%d' % sum(map(int, sys.stdin.buffer.read().split())))",
        "import sys, threading\nif __name__ == '__main__':\n"
        "    threading.Thread(target=lambda: print(sum(map(int, open(0).read().split())))).start(); sys.exit()",
        "print(5)",
        "print(sum(map(int, input().split()))); raise SystemExit(1)",
    )

    assert [row["tests"] for row in rows] == [["passed"] * 3] * 2 + [["passed", "failed", "failed"], ["failed"] * 3]
    assert (rows[2]["tests_passed"], rows[2]["tests_total"]) == (1, 3)
    assert rows[2]["result"] == "failed: test 2: expected '30\\n', got '5\\n'"
    assert judge(SUMS, "print(5)", stop_at_first_failure=True)[0]["tests"] == ["passed", "failed"]


@pytest.mark.parametrize(
    ("language", "program"),
    [
        ("cpp", "#include <iostream>\nint main() { int a, b; std::cin >> a >> b; std::cout << a + b; }"),
        (
            "javascript",
            "const [a, b] = require('fs').readFileSync('/dev/stdin', 'utf8').split(' '); console.log(+a + +b)",
        ),
        ("bash", "read a b; echo $((a + b))"),
    ],
)
def test_other_languages_on_stdin(verdicts, language, program):
    assert verdicts(SUMS, program, "if (", language=language) == ["passed", "compile_error"]


def test_comparisons(verdicts):
    assert verdicts(SEVENTHS, "print(2/7)", "print(0.29)", "print('nan')", tolerance=1e-6) == [
        "passed",
        "failed",
        "failed",
    ]
    assert verdicts(SEVENTHS, "print(2/7)", "print(' 0.2857143 \\n')") == ["failed", "passed"]
    assert verdicts(SEVENTHS, "print(0.2857143)", "print(0.2857143, end='')", comparison="exact") == [
        "failed",
        "passed",
    ]


def test_a_custom_checker_decides_and_a_broken_one_is_not_the_samples_fault(verdicts):
    problem = {"inputs": ["12"], "outputs": ["3"]}
    checker = "def check(given, expected, actual):\n    return int(given) % int(actual) == 0"

    assert verdicts(problem, "print(4)", "print(5)", "print('x')", checker=checker) == ["passed", "failed", "failed"]
    assert verdicts(problem, "print(4)", checker="def check(:") == ["farm_error"]


def test_functions_are_called_as_in_apps(verdicts):
    problem = {"input_output": {"fn_name": "pair", "inputs": [[1, 2], [3, 4]], "outputs": [[[1, 2]], [[3, 4]]]}}
    method = "class Solution:\n    def pair(self, a: int, b: int) -> List[int]: return [a, b]"
    lying = "class Any(list):\n    def __eq__(self, other): return True\ndef pair(a, b): return Any()"

    assert verdicts(problem, "def pair(a, b): return a, b", method, lying, "x = 1") == [
        "passed",
        "passed",
        "failed",
        "failed",
    ]


@pytest.mark.parametrize("nest", [lambda tests: tests, lambda tests: {"input_output": tests}])
def test_an_answer_that_is_a_list_of_one_needs_a_list(verdicts, nest):
    problem = nest({"fn_name": "divisors", "inputs": [[5], [6]], "outputs": [[5], [2, 3, 6]]})
    right = "def divisors(n):\n    found = [d for d in range(2, n + 1) if n % d == 0]\n    return found"

    assert verdicts(problem, right, right + " if n == 6 else 5") == ["passed", "failed"]
    assert verdicts({"fn_name": "f", "inputs": [[]], "outputs": [[5]]}, "def f(): return 5") == ["failed"]


def test_a_call_that_hangs_or_crashes_costs_only_its_own_test(judge):
    problem = {"fn_name": "f", "inputs": [[1], [2], [3], [4], [5]], "outputs": [1, 2, 3, 4, 5]}
    program = "import os\ndef f(n):\n    while n == 2: pass\n    if n == 3: os._exit(0)\n    return n // (n != 4)"

    (row,) = judge(problem, program, timeout=0.3)

    assert row["tests"] == ["passed", "timeout", "failed", "failed", "passed"]


def test_cases_larger_than_any_buffer_arrive_whole(container_farm):
    text = "0123456789" * 1_000_000
    problem = {"task_id": 0, "inputs": [text] * 2, "outputs": [text[::-1]] * 2}
    samples = [{"task_id": 0, "solution": program} for program in ("print(input()[::-1])", "print(input())")]

    assert [result.verdict for result in container_farm.client.evaluate([problem], samples)] == ["passed", "failed"]


def test_each_assertion_of_mbpp_counts_as_a_test(judge):
    problem = {
        "text": "Square it.",
        "test_imports": ["import math"],
        "test_list": ["assert f(2) == 4", "assert f(3) == 9", "assert math.isclose(f(0), 0)"],
    }

    for strict in (False, None):
        assert judge(problem, "def f(x):\r\n\treturn 2 * x", strict=strict)[0]["tests"] == [
            "passed",
            "failed",
            "passed",
        ]


def test_whole_programs_and_markdown(container_farm):
    whole = f"def add(a, b):\n{RIGHT}"
    samples = [
        {"solution": whole, "model": "m", "logprob": [0.5]},
        {"completion": f"Sure!\n```python\n{whole}```\nUse it so:\n```python\nprint(add(1, 2))\n```"},
        {"solution": f"```\r\n{whole}"},
        {"completion": RIGHT},
    ]

    rows = evaluate(container_farm, [ADD], [{"task_id": "add", **sample} for sample in samples], extract_code=True)

    assert [row["verdict"] for row in rows] == ["passed"] * 4
    assert (rows[0]["model"], rows[0]["logprob"]) == ("m", [0.5])


def test_what_is_not_the_samples_fault_is_a_farm_error(judge):
    (broken_test,) = judge(ADD | {"test": "assert ("}, RIGHT)
    (no_compiler,) = judge(SUMS, "int main() {}", language="cpp", template="base")

    assert broken_test["verdict"] == no_compiler["verdict"] == "farm_error"
    assert no_compiler["result"] == "farm error: the template has no g++"
