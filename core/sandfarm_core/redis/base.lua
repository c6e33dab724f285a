-- What every module needs: the time of this action, the names of keys, and refusals.

local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

-- An action calls this dozens of times, so the short cases make no table.
local function key(first, second, third, ...)
  if not second then
    return 'sf:' .. first
  elseif not third then
    return 'sf:' .. first .. ':' .. second
  elseif not ... then
    return 'sf:' .. first .. ':' .. second .. ':' .. third
  end
  return table.concat({'sf', first, second, third, ...}, ':')
end

local function refuse(code, message, details)
  return {refused = code, message = message, details = details}
end

-- A full Redis refuses only a script's first write, and never a DEL. What frees memory must go on.
local function write_even_if_full()
  redis.call('DEL', key('nothing'))
end

return {now = now, key = key, refuse = refuse, write_even_if_full = write_even_if_full}
