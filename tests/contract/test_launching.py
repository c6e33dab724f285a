"""A command usually runs in a fork of the agent that was waiting for it. That must make no difference."""

import pytest

SELF = "grep -E '^(Uid|Groups|SigIgn)' /proc/$$/status; cat /proc/$$/oom_score_adj; nice; ls /proc/$$/fd; :"


def test_a_command_too_large_to_be_sent_to_the_spare_starts_alike(sandbox):
    sandbox.run("true")
    usual, large = sandbox.run(SELF), sandbox.run(SELF, env={"A": "a" * 30_000, "B": "b" * 30_000})

    assert usual.stdout.split()[-5:] == ["1000", "0", "0", "1", "2"]
    assert usual.stdout == large.stdout


@pytest.mark.parametrize("name", ["KILL", "STOP"])
def test_commands_start_after_root_has_signalled_every_process(sandbox, name):
    waiting = sandbox.start(f"read; kill -{name} -1 && echo sent", user="root", keep_stdin_open=True)
    sandbox.run("true")  # after which a spare waits
    waiting.write("\n")

    assert waiting.wait().stdout == "sent\n"
    assert sandbox.run("echo ok", timeout=60).stdout == "ok\n"


def test_a_program_is_found_as_a_shell_would_find_it(box):
    box.run("mkdir -p a/tool b c; touch b/tool; printf '#!/bin/sh\\necho c' > c/tool; chmod +x c/tool")

    def run(path, cwd=None):
        result = box.run(["tool"], env={"PATH": path}, cwd=cwd)
        return result.exit_code, result.stdout

    assert [run("a:b:c"), run("/nowhere:", "c"), run("a:b"), run("/nowhere")] == [
        (0, "c\n"),
        (0, "c\n"),
        (126, ""),
        (127, ""),
    ]
