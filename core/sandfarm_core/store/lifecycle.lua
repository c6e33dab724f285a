-- The steps of a sandbox's life that several actions share. A sandbox has at most one open operation.

local OPERATION_LOG_KEPT_S = 3600
local OUTCOME_KEPT_S = 600
local MAX_HOSTS_TRIED = 3
local SAVING_KINDS = {['sandbox.suspend'] = true, ['sandbox.snapshot'] = true, ['sandbox.fork'] = true}

local end_sandbox  -- A fork that fails ends other sandboxes, so these functions form a circle.

local function change(sandbox, operation)
  return {sandbox = sandbox, operation = operation or load('operation', sandbox.operation_id)}
end

local function announce_room()
  if redis.call('EXISTS', key('queued-projects'), key('task-projects')) > 0 then
    redis.call('PUBLISH', ROOM_CHANNEL, '')
  end
end

-- The scheduler dispatches an operation again when this time passes.
local function expect_progress(operation_id)
  redis.call('ZADD', key('due'), now + LEASE_MS, operation_id)
end

local function enter_phase(operation, name)
  operation.phases[#operation.phases].ended_at = now
  table.insert(operation.phases, {name = name, started_at = now})
end

local function draft_operation(sandbox, id, kind, fields)
  local operation = fields or {}
  operation.id, operation.project, operation.kind, operation.state = id, sandbox.project, kind, 'queued'
  operation.sandbox_id, operation.host, operation.attempt = sandbox.id, sandbox.host, 0
  operation.phases = {{name = 'queued', started_at = now}}
  sandbox.operation_id, sandbox.pending = id, kind
  return operation
end

local function begin_operation(sandbox, id, kind, fields)
  local operation = draft_operation(sandbox, id, kind, fields)
  insert('operation', operation)
  return operation
end

-- Opens an operation on a sandbox that stays where it is. The caller dispatches it.
local function begin_on_host(sandbox, id, kind, fields)
  local operation = begin_operation(sandbox, id, kind, fields)
  expect_progress(id)
  save('sandbox', sandbox)
  return operation
end

-- Call it before saving a sandbox whose operation is about to be finished.
local function clear_pending(sandbox)
  sandbox.pending, sandbox.is_uploading, sandbox.failed_on = nil, nil, nil
  release_saved(sandbox, 'source')
end

local function restart_idle_timer(sandbox, least_s)
  if sandbox.idle then
    local timeout_s = math.max(sandbox.idle.timeout_s, least_s or 0)
    redis.call('ZADD', key('idle'), now + math.ceil(timeout_s * 1000), sandbox.id)
  end
end

local function set_expiry(sandbox, after_s)
  sandbox.expires_at, sandbox.expiry_tried = now + math.ceil(after_s * 1000), nil
  redis.call('ZADD', key('deadlines'), sandbox.expires_at, sandbox.id)
end

-- From the first such call until it runs again, a sandbox is kept for the retention time, whatever its lifetime.
local function stop_clock(sandbox, retention_s)
  sandbox.clock_stopped_at = sandbox.clock_stopped_at or now
  set_expiry(sandbox, retention_s - (now - sandbox.clock_stopped_at) / 1000)
end

local function join_queue(sandbox)
  redis.call('ZADD', key('project', sandbox.project, 'queue'), sandbox.seq, sandbox.id)
  redis.call('ZADD', key('queued-projects'), 'NX', 0, sandbox.project)
  redis.call('ZADD', key('deadlines'), now + sandbox.queue_timeout_ms, sandbox.id)
  announce_room()
end

-- An outcome has a build's `template`, a fork's `saved` state, or a `failure`.
local function stop_waiting(sandbox, outcome)
  if outcome.failure then
    return end_sandbox(sandbox, 'start_failed', outcome.failure.message)
  end
  sandbox.template = outcome.template or sandbox.template
  sandbox.source = outcome.saved and hold_saved(outcome.saved)
  save('sandbox', sandbox)
  join_queue(sandbox)
end

local function settle_waiting(awaited_id, outcome)
  for _, id in ipairs(redis.call('LRANGE', key('waiting', awaited_id), 0, -1)) do
    local sandbox = load('sandbox', id)
    if sandbox and sandbox.state == 'queued' then
      stop_waiting(sandbox, outcome)
    end
  end
  redis.call('DEL', key('waiting', awaited_id))
end

-- Lets the sandboxes that wait for a build go on, or fails them. A create that comes just too late finds the outcome.
local function release_waiting(build_id, template, failure)
  local outcome = {template = template, failure = failure}
  redis.call('SET', key('outcome', build_id), cjson.encode(outcome), 'EX', OUTCOME_KEPT_S)
  settle_waiting(build_id, outcome)
end

-- Clears up after an operation that was to save a sandbox: unfinished uploads, and what waited for it in vain.
local function tidy_after_saving(operation)
  for attempt = 1, operation.attempt do
    collect_if_unheld(operation.id .. '-' .. attempt)
  end
  local snapshot = operation.snapshot_id and load('snapshot', operation.snapshot_id)
  if snapshot and not snapshot.saved then
    forget_snapshot(snapshot)
  end
  local cause = operation.error and operation.error.message or 'it was deleted'
  settle_waiting(operation.id, {failure = {message = 'sandbox ' .. operation.sandbox_id .. ' was not forked: ' .. cause}})
end

local function finish_operation(operation, state, failure)
  operation.phases[#operation.phases].ended_at = now
  operation.error = failure
  move('operation', operation, state)
  redis.call('ZREM', key('due'), operation.id)
  redis.call('DEL', key('lease', operation.id))
  redis.call('EXPIRE', key('operation-log', operation.id), OPERATION_LOG_KEPT_S)
  if SAVING_KINDS[operation.kind] then
    tidy_after_saving(operation)
  end
end

-- An operation, if the caller's claim on it still stands, and its sandbox.
local function load_claimed(request)
  local operation = load('operation', request.id)
  if operation and operation.state == 'running' and operation.attempt == request.attempt
      and operation.attempt ~= operation.void_attempt then
    return operation, load('sandbox', operation.sandbox_id)
  end
end

-- Ends the open operation, if any, of a sandbox that will not run again.
local function settle_operation(sandbox)
  local operation = load('operation', sandbox.operation_id)
  if not operation or operation.ended_at then
    return
  elseif operation.kind == 'sandbox.delete' then
    finish_operation(operation, 'succeeded')
  elseif sandbox.end_reason == 'deleted' or sandbox.end_reason == 'canceled' then
    finish_operation(operation, 'canceled')
  else
    finish_operation(operation, 'failed', {code = sandbox.end_reason, message = sandbox.end_message})
  end
end

-- A project takes turns only while something is left in its queue.
local function dequeue(record, queue_name, turns_name)
  local queue = key('project', record.project, queue_name)
  redis.call('ZREM', queue, record.id)
  if redis.call('EXISTS', queue) == 0 then
    redis.call('ZREM', key(turns_name), record.project)
  end
end

local function leave_queue(sandbox)
  dequeue(sandbox, 'queue', 'queued-projects')
end

-- Returns whether that changed the host, which the caller then saves.
local function end_cold_start(sandbox)
  local had_place = sandbox.starts_cold and redis.call('ZREM', key('host', sandbox.host, 'cold-starts'), sandbox.id) == 1
  sandbox.starts_cold = nil
  if had_place then
    local host = load_host(sandbox.host)
    host.cold_starts = math.max(0, (host.cold_starts or 0) - 1)
  end
  return had_place
end

local function vacate(sandbox)
  if not sandbox.host then
    leave_queue(sandbox)
  elseif redis.call('SREM', key('host', sandbox.host, 'sandboxes'), sandbox.id) == 1 then
    local host = load_host(sandbox.host)
    host.reserved_cpus = host.reserved_cpus - sandbox.shape.cpus
    host.reserved_memory_mib = host.reserved_memory_mib - sandbox.shape.memory_mib
    end_cold_start(sandbox)
    save_host(host)
  end
  announce_room()
end

-- The first reason given stands.
local function doom(sandbox, reason, message)
  if not sandbox.end_reason then
    sandbox.end_reason, sandbox.end_message = reason, message
  end
  clear_pending(sandbox)
  release_saved(sandbox, 'saved')
  redis.call('ZREM', key('deadlines'), sandbox.id)
  redis.call('ZREM', key('idle'), sandbox.id)
  redis.call('DEL', key('sandbox-env', sandbox.id))
end

-- For a sandbox of which nothing is left on any host.
function end_sandbox(sandbox, reason, message)
  doom(sandbox, reason, message)
  vacate(sandbox)
  move('sandbox', sandbox, 'ended')
  settle_operation(sandbox)
end

local function enter_suspension(sandbox)
  vacate(sandbox)
  clear_pending(sandbox)
  sandbox.host = nil
  redis.call('ZREM', key('idle'), sandbox.id)
  redis.call('ZADD', key('deadlines'), sandbox.expires_at, sandbox.id)
  move('sandbox', sandbox, 'suspended')
end

-- For a sandbox that cannot go on where it is. One that was waking loses nothing: it is suspended again.
local function give_up(sandbox, reason, message)
  if not sandbox.saved then
    return end_sandbox(sandbox, reason, message)
  end
  if sandbox.saved.host == sandbox.host then
    sandbox.saved.host = ''  -- The next wake need not prefer the host on which this one failed.
  end
  enter_suspension(sandbox)
  finish_operation(load('operation', sandbox.operation_id), 'failed', {code = reason, message = message})
end

-- For a start that its host has failed. It waits for another, if there is one to wait for.
local function fail_start(sandbox, reason, message)
  note_failure(sandbox, message)
  local tried = 0
  for _ in pairs(sandbox.failed_on) do
    tried = tried + 1
  end
  local function is_worth_trying(host)
    return takes_work(host) and could_ever_hold(host, sandbox) and not has_failed(host, sandbox)
  end
  if tried >= MAX_HOSTS_TRIED or not any_host(is_worth_trying) then
    return give_up(sandbox, reason, message)
  end
  local operation = load('operation', sandbox.operation_id)
  vacate(sandbox)
  sandbox.host, operation.host, operation.void_attempt = nil, nil, operation.attempt
  enter_phase(operation, 'queued')
  redis.call('ZREM', key('due'), operation.id)
  redis.call('DEL', key('lease', operation.id))
  move('sandbox', sandbox, 'queued')
  save('operation', operation)
  join_queue(sandbox)
end

-- For a sandbox that a host may hold: opens the delete operation that the caller then dispatches.
local function stop_sandbox(sandbox, operation_id, reason, message)
  if sandbox.state == 'stopping' then
    return change(sandbox)
  end
  local is_at_rest = sandbox.state == 'running' and not sandbox.pending
  doom(sandbox, reason, message)
  if not is_at_rest then
    settle_operation(sandbox)
  end
  if sandbox.state == 'ended' then
    local latest = load('operation', sandbox.operation_id)
    if latest and latest.kind == 'sandbox.delete' then
      return change(sandbox, latest)
    end
  end
  local operation = begin_operation(sandbox, operation_id, 'sandbox.delete')
  if sandbox.state == 'ended' then
    clear_pending(sandbox)
    save('sandbox', sandbox)
    settle_operation(sandbox)
  elseif not sandbox.host then
    end_sandbox(sandbox)
  else
    expect_progress(operation.id)
    move('sandbox', sandbox, 'stopping')
    return change(sandbox, operation)
  end
  return change(sandbox)
end
