"""The manual's fenced blocks, and a reader who types them in. CONTRIBUTING.md says how blocks are marked."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from shlex import quote
from textwrap import dedent

from tests.support.processes import ROOT, clean_environment

PAGES = [str(path.relative_to(ROOT)) for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])]
_FENCE = re.compile(r"^( *)```(.*)\n((?s:.*?))^\1```$", re.MULTILINE)


@dataclass(frozen=True)
class Block:
    page: str
    line: int
    language: str
    code: str
    lead: str  # the paragraph before it, on one line; empty if another block comes just before

    def __str__(self):
        return f"{self.page}:{self.line}"

    def _mark(self, pattern):
        found = re.search(f"{pattern}$", self.lead)
        return found and found[1]

    @property
    def is_example(self):
        return self.language in ("sh", "python")

    @property
    def excuse(self):
        return self._mark(r"^\*Not run by the tests: (.+)\.\*")

    @property
    def own_test(self):
        return self._mark(r"<!-- run by (\S+) -->")

    @property
    def ready_line(self):
        return self._mark(r"<!-- left running once it prints: (.+) -->")

    @property
    def numbers_vary(self):
        return self.lead == "<!-- its numbers vary -->"

    @property
    def is_output(self):
        return self.language == "text" and (self.numbers_vary or not self.lead)


def blocks(page, text=None):
    text, found, end = text or (ROOT / page).read_text(), [], 0
    for fence in _FENCE.finditer(text):
        lead = " ".join(text[end : fence.start()].strip().rpartition("\n\n")[2].split())
        found.append(Block(page, text.count("\n", 0, fence.start()) + 1, fence[2], dedent(fence[3]), lead))
        end = fence.end()
    return found


def examples(test_file, language):
    """The code of the blocks that are marked as run by this file of tests."""
    name = str(Path(test_file).relative_to(ROOT))
    found = [each.code for page in PAGES for each in blocks(page) if (each.own_test, each.language) == (name, language)]
    assert found, f"no block in {language} is marked as run by {name}"
    return found


def edited(code, replacements):
    for old, new in replacements.items():
        assert old in code
        code = code.replace(old, new)
    return code


def missing_lines(shown, printed):
    """The lines of an output block that were not printed, in its order. Ids and spacing may differ."""

    def plain(text):
        text = re.sub(r"\b[a-z]+[0-9a-f]{20}\b", "ID", text)
        return [line.split() for line in (re.sub(r"\d+", "0", text) if shown.numbers_vary else text).splitlines()]

    rest = iter(plain(printed))
    return [" ".join(line) for line in plain(shown.code) if line != ["..."] and line not in rest]


class Reader:
    """Runs examples in a folder that is like a checkout, and finds a farm as it would the embedded one."""

    def __init__(self, folder):
        self.folder, self.env = folder, clean_environment(SANDFARM_STATE_DIR=folder)
        shutil.copytree(ROOT / "examples", folder / "examples")
        (folder / ".venv").symlink_to(sys.prefix)

    def connect(self, url, key):
        (self.folder / "connection.json").write_text(json.dumps({"url": url, "api_key": key}))

    def run(self, code, language="sh"):
        return self.follow([Block("example", 1, language, code, "")])

    def follow(self, page):
        """Run a page's examples one after another in one shell, and compare the outputs that it shows."""
        files = {each: self.folder / f".line-{each.line}" for each in page if each.is_example}
        typed = [each for each in files if not (each.excuse or each.own_test)]
        for each in typed:
            files[each].write_text(each.code)
        script = "\n".join([*(self._command(each, quote(str(files[each]))) for each in typed), "wait"])
        status = self._shell(script)

        begun = [each for each in typed if files[each].with_suffix(".err").exists()]
        assert status == 0, f"{begun[-1]} failed: {files[begun[-1]].with_suffix('.err').read_text()}"
        printed = {each: files[each].with_suffix(".out").read_text() for each in typed}
        for example, shown in zip(page, [*page[1:], None], strict=True):
            assert '"request_id"' not in printed.get(example, ""), printed[example]  # which only an error has
            if shown and shown.is_output and example in printed:
                assert not missing_lines(shown, printed[example]), f"{shown} differs from:\n{printed[example]}"
        return "".join(printed.values())

    def _command(self, example, file):
        command = f"{'source' if example.language == 'sh' else quote(sys.executable)} {file} > {file}.out 2> {file}.err"
        if not example.ready_line:
            return command
        return f"{command} &\nuntil grep -qsF {quote(example.ready_line)} {file}.*; do kill -0 $!; sleep 0.1; done"

    def _shell(self, script):
        options = {"env": self.env, "cwd": self.folder, "stdin": subprocess.DEVNULL, "start_new_session": True}
        with subprocess.Popen(["bash", "-e", "-o", "pipefail", "-c", script], **options) as shell:
            try:
                return shell.wait()
            finally:
                with suppress(ProcessLookupError):  # what a failure has left running
                    os.killpg(shell.pid, signal.SIGTERM)
