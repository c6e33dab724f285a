-- The actions of `leadership.py`.

local base = require('redis.base')

local key, now = base.key, base.now
local actions = {}

local TIMED = {'deadlines', 'idle', 'task-deadlines', 'tasks-due', 'checkpoints', 'due', 'ended'}

local function take_or_keep(request)
  local leader = redis.call('GET', key('scheduler-lease'))
  if leader then
    return leader == request.id and redis.call('PEXPIRE', key('scheduler-lease'), request.lease_ms) == 1
  end
  base.write_even_if_full()
  redis.call('SET', key('scheduler-lease'), request.id, 'PX', request.lease_ms)
  return true
end

function actions.survey(request)
  local agenda = {now = now, is_leader = take_or_keep(request), first = {}}
  if agenda.is_leader then
    for _, name in ipairs(TIMED) do
      local entry = redis.pcall('ZRANGE', key(name), 0, 0, 'WITHSCORES')
      agenda.first[name] = entry.err and 0 or tonumber(entry[2])  -- A damaged key is left to the duty that needs it.
    end
    agenda.has_drains = redis.call('EXISTS', key('draining'), key('moving')) > 0
    agenda.has_queues = redis.call('EXISTS', key('queued-projects'), key('task-projects')) > 0
  end
  return agenda
end

function actions.resign(request)
  if redis.call('GET', key('scheduler-lease')) == request.id then
    redis.call('DEL', key('scheduler-lease'))
  end
end

return actions
