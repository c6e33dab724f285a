-- Redis runs Lua 5.1 with only these globals. `redis/linker.py` resolves `require`, and checks exports.
std = {
  read_globals = {
    'error', 'ipairs', 'next', 'pairs', 'pcall', 'require', 'tonumber', 'unpack', 'ARGV',
    cjson = {fields = {'decode', 'encode', 'null'}},
    redis = {fields = {'call', 'pcall', 'sha1hex'}},
    math = stds.lua51.read_globals.math,
    string = stds.lua51.read_globals.string,
    table = stds.lua51.read_globals.table,
  },
}
include_files = {'bench/**/*.lua', 'core/**/*.lua'}
max_line_length = 120
