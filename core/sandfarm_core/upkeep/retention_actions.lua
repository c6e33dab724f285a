-- The actions of `retention.py`: forgetting records, and discarding their objects.

local base = require('redis.base')
local batch = require('redis.batch')
local records = require('redis.records')
local folders = require('storage.folders')
local task_lifecycle = require('tasks.lifecycle')
local due = require('upkeep.due')

local key, now = base.key, base.now
local actions = {}

base.write_even_if_full()

local EVALUATIONS_EXAMINED = 200
local RECORDS_AT_ONCE = 100

local function forget_objects(kind, record)
  if kind == 'evaluation' then
    for number = 0, record.shards - 1 do
      batch.set(key('task', record.id .. 's' .. number), false)
    end
    folders.discard('evaluations/' .. record.id)
  elseif kind == 'task' then
    local inputs = task_lifecycle.folder_of(record.input)
    batch.set(key('build-log', record.id), false)
    folders.discard('jobs/' .. record.id)
    if redis.call('DECR', key('input-users', inputs)) == 0 then
      redis.call('DEL', key('input-users', inputs))
      folders.discard(inputs)
    end
  end
end

-- `trims` has, by project, the first event that is to stay.
local function forget(member, request, trims)
  local kind, id = string.match(member, '(%a+):(.+)')
  local record = records.load(kind, id)
  if kind == 'evaluation' and record.ended_at + request.evaluation_retention_ms > now then
    local counts_as_ended_at = record.ended_at + request.evaluation_retention_ms - request.retention_ms
    return batch.rank(key('ended'), member, counts_as_ended_at)
  end
  forget_objects(kind, record)
  batch.rank(key('project', record.project, kind, 'all'), id, false)
  batch.rank(key('ended'), member, false)
  batch.set(key(kind, id), false)
  if kind == 'operation' then
    batch.rank(key('project', record.project, kind, 'changed'), id, false)
  end
  if kind == 'sandbox' then  -- whose last event can be later than its end
    batch.set(key('metrics', id, 'latest'), false)
  else
    trims[record.project] = math.max(trims[record.project] or 0, record.seq)
  end
end

-- Returns whether there may be more. A record on which this fails is put off, and does not hold up the others.
function actions.forget_some(request)
  local limit, trims = now - request.retention_ms, {}
  local members = redis.call('ZRANGEBYSCORE', key('ended'), '-inf', limit, 'LIMIT', 0, RECORDS_AT_ONCE)
  for _, member in ipairs(members) do
    batch.expect(key(member))
  end
  for _, member in ipairs(members) do
    if not batch.attempt(forget, member, request, trims) then
      batch.rank(key('ended'), member, limit + due.POSTPONEMENT_MS)
    end
  end
  for project, seq in pairs(trims) do
    batch.send('XTRIM', key('project', project, 'events'), 'MINID', seq)
  end
  return #members == RECORDS_AT_ONCE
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
