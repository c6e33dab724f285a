-- The actions of `leadership.py`.

local base = require('redis.base')

local key = base.key
local actions = {}

base.write_even_if_full()

function actions.lead(request)
  local leader = redis.call('GET', key('scheduler-lease'))
  if not leader or leader == request.id then
    redis.call('SET', key('scheduler-lease'), request.id, 'PX', request.lease_ms)
    return true
  end
end

function actions.resign(request)
  if redis.call('GET', key('scheduler-lease')) == request.id then
    redis.call('DEL', key('scheduler-lease'))
  end
end

return actions
