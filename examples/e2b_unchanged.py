"""A program for E2B's SDK. Run `pip install e2b-code-interpreter` and `eval "$(sandfarm env)"` first."""

from e2b_code_interpreter import Sandbox

with Sandbox.create() as sandbox:
    sandbox.files.write("words.txt", "the farm runs the code")
    print(sandbox.commands.run("wc -w words.txt").stdout, end="")

    sandbox.run_code("from collections import Counter; counts = Counter(open('words.txt').read().split())")
    print(sandbox.run_code("counts.most_common(1)").text)
