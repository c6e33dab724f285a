"""How each language is built and run. Adding one takes an entry here, and a template that has its tools."""

from __future__ import annotations


class Language:
    """`before` and `after` go round a program that holds its own tests.

    `after` must write PASSED to descriptor 3 once those have run, so that exiting early does not pass.
    """

    def __init__(
        self,
        file: str,
        build: str,
        run: str,
        binary: str = "",
        before: str = "",
        after: str = "",
        flags: dict[str, str] | None = None,
    ) -> None:
        self.file = file
        self.build = build.split()
        self.run = run.split()
        self.binary = binary  # what the build leaves; without one, it only checks the syntax
        self.flags = flags or {}  # for the build, by a text whose presence in the source calls for them
        self.before = before
        self.after = after


# Python is not here: it runs in a fork of the zygote.
LANGUAGES = {
    "bash": Language("main.sh", "bash -n main.sh", "bash main.sh", before="set -e; ", after="printf %b PASSED >&3"),
    "cpp": Language(
        "main.cpp",
        "g++ -std=c++17 -O2 -w -pthread main.cpp -o main",
        "./main",
        binary="main",
        flags={"<openssl/": "-lcrypto", "__wrap_main": "-Wl,--wrap=main"},
        after="""
extern "C" long sandfarm_write(int, const void *, unsigned long) asm("write");
extern "C" int __real_main(int, char **);
extern "C" int __wrap_main(int count, char **words) {
    int status = __real_main(count, words);
    sandfarm_write(3, PASSED, sizeof PASSED - 1);
    return status;
}
""",
    ),
    "javascript": Language(
        "main.js",
        "node --check main.js",
        "node main.js",
        # Node's own console.assert prints, and carries on.
        before="Object.defineProperty(console, 'assert', {value: require('assert').ok, writable: false}); ",
        after=";require('fs').writeSync(3, PASSED)",
    ),
    "pytest": Language("test_main.py", "", "python3 -m pytest -p no:cacheprovider test_main.py"),
}
