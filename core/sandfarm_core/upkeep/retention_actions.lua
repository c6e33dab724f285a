-- The actions of `retention.py`: forgetting records, and discarding their objects.

local base = require('redis.base')
local records = require('redis.records')
local folders = require('storage.folders')
local task_lifecycle = require('tasks.lifecycle')
local due = require('upkeep.due')

local key, now = base.key, base.now
local actions = {}

base.write_even_if_full()

local EVALUATIONS_EXAMINED = 200

function actions.forget_next(request)
  local member = due.first('ended', now - request.retention_ms)
  if not member then
    return nil
  end
  local kind, id = string.match(member, '(%a+):(.+)')
  local record = records.load(kind, id)
  if kind == 'evaluation' and record.ended_at + request.evaluation_retention_ms > now then
    local counts_as_ended_at = record.ended_at + request.evaluation_retention_ms - request.retention_ms
    return redis.call('ZADD', key('ended'), counts_as_ended_at, member) == 0
  end
  redis.call('ZREM', key('project', record.project, kind, 'all'), id)
  redis.call('ZREM', key('project', record.project, kind, 'changed'), id)
  redis.call('DEL', key(kind, id), key('operation-log', id), key('build-log', id))
  redis.call('ZREM', key('ended'), member)
  if kind ~= 'sandbox' then  -- whose last event can be later than its end
    redis.call('XTRIM', key('project', record.project, 'events'), 'MINID', record.seq)
  end
  if kind == 'evaluation' then
    for number = 0, record.shards - 1 do
      redis.call('DEL', key('task', id .. 's' .. number))
    end
    folders.discard('evaluations/' .. id)
  elseif kind == 'task' then
    local inputs = task_lifecycle.folder_of(record.input)
    folders.discard('jobs/' .. id)
    if redis.call('DECR', key('input-users', inputs)) == 0 then
      redis.call('DEL', key('input-users', inputs))
      folders.discard(inputs)
    end
  end
  return true
end

-- An evaluation can wait for longer than the retention time. Of very many, one is assumed to need the set.
local function may_be_needed(problem_set_key)
  local project = string.match(problem_set_key, '^sf:project:([^:]+):')
  local folder = cjson.decode(redis.call('GET', problem_set_key)).folder
  local open = redis.call('ZRANGE', key('project', project, 'evaluation', 'open'), 0, EVALUATIONS_EXAMINED - 1)
  for _, evaluation_id in ipairs(open) do
    if records.load('evaluation', evaluation_id).problem_set.folder == folder then
      return true
    end
  end
  return #open == EVALUATIONS_EXAMINED
end

function actions.forget_next_problem_set(request)
  local name = due.first('problem-sets', now - request.retention_ms)
  if name and may_be_needed(name) then
    redis.call('ZADD', key('problem-sets'), now, name)
    return true
  elseif name then
    folders.discard(cjson.decode(redis.call('GET', name)).folder)
    redis.call('DEL', name)
    return redis.call('ZREM', key('problem-sets'), name) == 1
  end
end

return actions
