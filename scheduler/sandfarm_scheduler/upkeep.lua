-- What time does to records. Each action handles one record, so that none holds Redis for long.

local POSTPONEMENT_MS = 5000
local EVALUATIONS_EXAMINED = 200

-- A full Redis refuses only a script's first write, and never a DEL. Without retention, it would stay full.
redis.call('DEL', key('nothing'))

local function first_due(name, time)
  return redis.call('ZRANGEBYSCORE', key(name), '-inf', time, 'LIMIT', 0, 1)[1]
end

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

-- A sandbox that cannot be suspended is paused, and only one that cannot be paused either is ended.
local function rest_expired(sandbox, operation_id)
  local kind, fields = 'sandbox.pause', {stops_clock = true}
  local wish, is_microvm = sandbox.on_expiry, sandbox.isolation == 'microvm'
  local suspends = wish ~= 'pause' and (wish ~= 'keep' or is_microvm)
  if suspends and not sandbox.expiry_tried and not refuse_over_quota(sandbox.project, 'suspended', 1) then
    kind, fields = 'sandbox.suspend', {memory = is_microvm and wish ~= 'suspend_disk'}
  end
  sandbox.expiry_tried = kind
  return begin_on_host(sandbox, operation_id, kind, fields)
end

function actions.expire_next(request)
  local id = first_due('deadlines', now)
  if not id then
    return nil
  end
  local sandbox = load('sandbox', id)
  if sandbox.state == 'queued' then
    local _, failure = next(sandbox.failed_on or {})
    if failure then
      give_up(sandbox, 'start_failed', failure.cause .. '; no other host had room for it within the queue timeout')
    else
      give_up(sandbox, 'no_capacity', 'no host had room for it within the queue timeout')
    end
    return change(sandbox).operation
  elseif sandbox.state == 'starting' and sandbox.saved then
    give_up(sandbox, 'start_failed', 'its host did not start it in time')
    return change(sandbox).operation
  elseif sandbox.state == 'starting' then
    return stop_sandbox(sandbox, request.operation_id, 'start_failed', 'its host did not start it in time').operation
  end
  local is_retained = sandbox.clock_stopped_at or sandbox.state == 'suspended'
  local is_to_rest = not is_retained and (sandbox.on_expiry or 'end') ~= 'end'
  local operation = sandbox.pending and change(sandbox).operation
  -- What is being put away is not thrown away.
  if operation and (is_to_rest or SAVING_KINDS[operation.kind] or operation.stops_clock)
      or is_to_rest and sandbox.expiry_tried ~= 'sandbox.pause' then
    redis.call('ZADD', key('deadlines'), now + POSTPONEMENT_MS, id)
    return operation or rest_expired(sandbox, request.operation_id)
  end
  local message = is_retained and 'it was ' .. sandbox.state .. ' for too long' or 'its lifetime ran out'
  return stop_sandbox(sandbox, request.operation_id, 'expired', message).operation
end

-- Returns the first operation that an idle sandbox needs.
function actions.rest_next_idle(request)
  for _, id in ipairs(redis.call('ZRANGEBYSCORE', key('idle'), '-inf', now, 'LIMIT', 0, 100)) do
    local sandbox = load('sandbox', id)
    local kind = 'sandbox.' .. idle_action(sandbox)
    if sandbox.pending then
      restart_idle_timer(sandbox)
    else
      redis.call('ZREM', key('idle'), id)
      if kind == 'sandbox.suspend' then
        return begin_on_host(sandbox, request.operation_id, kind, {memory = sandbox.isolation == 'microvm'})
      elseif sandbox.state == 'running' then
        return begin_on_host(sandbox, request.operation_id, kind)
      end
    end
  end
end

function actions.next_stalled()
  local id = first_due('due', now)
  if id then
    expect_progress(id)
    return load('operation', id)
  end
end

function actions.forget_next(request)
  local member = first_due('ended', now - request.retention_ms)
  if not member then
    return nil
  end
  local kind, id = string.match(member, '(%a+):(.+)')
  local record = load(kind, id)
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
    redis.call('SADD', key('garbage'), 'evaluations/' .. id)
  elseif kind == 'task' then
    local inputs = folder_of(record.input)
    redis.call('SADD', key('garbage'), 'jobs/' .. id)
    if redis.call('DECR', key('input-users', inputs)) == 0 then
      redis.call('DEL', key('input-users', inputs))
      redis.call('SADD', key('garbage'), inputs)
    end
  end
  return true
end

-- An evaluation can wait for longer than the retention time. Of very many, one is assumed to need the set.
local function may_be_needed(problem_set_key)
  local project, id = string.match(problem_set_key, '^sf:project:([^:]+):problem%-set:(.+)')
  local open = redis.call('ZRANGE', key('project', project, 'evaluation', 'open'), 0, EVALUATIONS_EXAMINED - 1)
  for _, evaluation_id in ipairs(open) do
    if load('evaluation', evaluation_id).problem_set.id == id then
      return true
    end
  end
  return #open == EVALUATIONS_EXAMINED
end

function actions.forget_next_problem_set(request)
  local name = first_due('problem-sets', now - request.retention_ms)
  if name and may_be_needed(name) then
    redis.call('ZADD', key('problem-sets'), now, name)
    return true
  elseif name then
    redis.call('SADD', key('garbage'), cjson.decode(redis.call('GET', name)).folder)
    redis.call('DEL', name)
    return redis.call('ZREM', key('problem-sets'), name) == 1
  end
end

function actions.retry_next_lost_task(request)
  local id = first_due('tasks-due', request.as_of or now)
  if id then
    retry_task(load('task', id), 'its worker stopped', request.is_excused)
    return true
  end
end

function actions.fail_next_late_task()
  local id = first_due('task-deadlines', now)
  if id then
    end_task(load('task', id), 'failed', {code = 'deadline_exceeded', message = 'it did not finish by its deadline'})
    return true
  end
end
