"""Write a program into a fresh sandbox and run it."""

from sandfarm import Client

PROGRAM = """
import getpass, platform
print(f"6 * 7 = {6 * 7}, says Python {platform.python_version()}, run by {getpass.getuser()!r}")
"""

with Client().create("base") as sandbox:
    sandbox.files.write("/home/user/answer.py", PROGRAM)
    result = sandbox.run("python3 answer.py", timeout=60)
    print(f"sandbox:    {sandbox.id}")
    print(f"output:     {result.stdout.strip()}")
    print(f"exit code:  {result.exit_code}")
    print(f"isolation:  {sandbox.isolation}")
