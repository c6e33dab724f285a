-- What the scheduler's actions share.

local base = require('redis.base')

local key = base.key

local POSTPONEMENT_MS = 5000

-- It is put off first, so that a record on which an action fails does not stand in the way of the others.
local function first(name, time)
  local id = redis.call('ZRANGEBYSCORE', key(name), '-inf', time, 'LIMIT', 0, 1)[1]
  if id then
    redis.call('ZADD', key(name), time + POSTPONEMENT_MS, id)
  end
  return id
end

return {POSTPONEMENT_MS = POSTPONEMENT_MS, first = first}
