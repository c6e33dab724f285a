"""Lua modules: what the linker refuses, and how an error in one is told."""

import ast
import re
from graphlib import TopologicalSorter

import pytest
import redis

from sandfarm_core.redis import linker
from sandfarm_core.redis.actions import LuaError, RegisteredScript
from sandfarm_core.redis.linker import LinkError, link

LIBRARY = """\
-- A comment.

local function halve(number)
  return number / 2
end

return {halve = halve}
"""
IMPORT = "local library = require('feature.library')\n"


@pytest.fixture
def linked(tmp_path):
    def make(main, **modules):
        (tmp_path / "feature").mkdir()
        for name, text in {"main": main, "library": LIBRARY, **modules}.items():
            (tmp_path / "feature" / f"{name}.lua").write_text(text)
        return link(tmp_path / "feature" / "main.lua", {"SIZE": 8}, root=tmp_path)

    return make


def test_a_script_holds_what_it_requires_once_and_nothing_else(linked, redis_server):
    script = linked(
        f"{IMPORT}local sizes = require('feature.sizes')\nreturn library.halve(sizes.HALF)",
        sizes=f"{IMPORT}local constants = require('redis.constants')\nreturn {{HALF = library.halve(constants.SIZE)}}",
        unused="error('never')",
    )

    assert RegisteredScript(redis_server.client, script)() == 2
    assert script.text.count("function halve") == 1


def test_a_module_runs_only_if_it_is_used_and_then_once(linked, redis_server):
    script = linked(
        "local dear = require('feature.dear')\nlocal fatal = require('feature.fatal')\n"
        "return {dear.runs or fatal.x, dear.runs, 'dear.runs'}",
        dear="return {runs = redis.call('INCR', 'runs')}",
        fatal="error('never')\nreturn {x = 1}",
    )
    redis_server.client.delete("runs")

    assert RegisteredScript(redis_server.client, script)() == [1, 1, b"dear.runs"]


@pytest.mark.parametrize(
    ("main", "message"),
    [
        (f"{IMPORT}return library.half(1)", "feature/main.lua:2: feature.library does not export half"),
        (f"{IMPORT}return 'a' ..library.half(1)", "feature/main.lua:2: feature.library does not export half"),
        (f"{IMPORT}library.halve = nil", "feature/main.lua:2: only feature.library may set its halve"),
        (f"{IMPORT}function library.halve() end", "feature/main.lua:2: only feature.library may set its halve"),
        ("local constants = require('redis.constants')\nreturn constants.SISE", "does not export SISE"),
        ("local gone = require('feature.gone')", "feature/main.lua: there is no module feature.gone"),
        ("local silent = require('feature.silent')", "feature/silent.lua: a module must end with `return {...}`"),
        ("return require('feature.library').halve(1)", "feature/main.lua: each import must be a line"),
        ("local one = require('feature.one')", "require each other: feature.one > feature.two > feature.one"),
    ],
)
def test_a_mistake_between_modules_is_refused(linked, main, message):
    with pytest.raises(LinkError, match=re.escape(message)):
        linked(main, one="local two = require('feature.two')", two="local one = require('feature.one')", silent="")


@pytest.mark.parametrize(
    ("main", "place"),
    [
        (f"{IMPORT}local half = library.halve(nil)\nreturn half", "feature/library.lua:4"),
        (f"error('first line')\n{IMPORT}", "feature/main.lua:1"),
        (f"{IMPORT}\nlocal = 1", "feature/main.lua:3"),
    ],
)
def test_an_error_names_its_file_and_line(linked, redis_server, main, place):
    with pytest.raises(LuaError, match=rf"{place}\b") as raised:
        RegisteredScript(redis_server.client, linked(main))()

    assert "user_script" not in str(raised.value)


def source_line_in(error):
    file, number = re.search(r"(\w+/\w+\.lua):(\d+)", str(error)).groups()
    return file, (linker.ROOT / file).read_text().splitlines()[int(number) - 1]


def test_a_command_that_fails_in_an_action_is_traced_to_its_line(world):
    world.redis.set("sf:garbage", "not a set")

    with pytest.raises(LuaError, match="WRONGTYPE") as raised:
        world.store.garbage.add("jobs/one")

    assert source_line_in(raised.value) == ("storage/folders.lua", "  redis.call('SADD', key('garbage'), folder)")


def test_a_full_redis_is_not_taken_for_a_bug(world):
    if world.redis.info()["redis_version"].startswith("6."):
        pytest.skip("Redis 6 gives every error in a script the same code")
    world.redis.config_set("maxmemory", 1)
    try:
        with pytest.raises(redis.OutOfMemoryError) as raised:
            world.store.garbage.add("jobs/one")
    finally:
        world.redis.config_set("maxmemory", 0)

    assert source_line_in(raised.value)[0] == "storage/folders.lua"


def test_every_module_links_and_is_part_of_some_script(world):
    scripts = [*linker.ROOT.rglob("*_actions.lua"), linker.ROOT / "tenants" / "admission.lua"]
    constants = world.store.database.lua_constants

    used = {file for path in scripts for _, file in link(path, constants, "redis.call").files}

    assert used == {linker.CONSTANTS, *(linker.read(path).file for path in linker.ROOT.rglob("*.lua"))}


def test_no_cycle_joins_features_through_python_and_lua_together():
    """import-linter sees only the Python."""
    imports = []
    for path in linker.ROOT.rglob("*.lua"):
        imports += [(path.parent.name, name.partition(".")[0]) for name in linker.read(path).imports.values()]
    for path in linker.ROOT.rglob("*.py"):
        feature = path.relative_to(linker.ROOT).parts[0].removesuffix(".py")
        modules = [node.module for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom)]
        imports += [(feature, name.split(".")[1]) for name in modules if name.startswith("sandfarm_core.")]
    features = TopologicalSorter()
    for importer, imported in imports:
        features.add(importer, *{imported} - {importer})

    order = list(features.static_order())  # raises CycleError

    assert order.index("capacity") < order.index("sandboxes") < order.index("placement")
