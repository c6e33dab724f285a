-- Placement: choosing a host and reserving room on it are one atomic step. It follows `host_choice.lua`.

local START_TIMEOUT_MS = 15 * 60 * 1000
local IDEMPOTENCY_KEPT_S = 24 * 3600
local LONGEST_WAIT_MS = 24 * 3600 * 1000  -- for a build or a fork, which have limits of their own
local QUEUE_LOOKAHEAD = 32

-- Records with the same demand can use the same hosts, size apart.
local function demand_of(record)
  local source = record.source
  return source and source.isolation .. (source.memory and source.host_kind or '') or record.isolation == 'microvm'
end

-- The caller saves both records.
local function reserve(sandbox, operation, host, is_warm)
  if not is_warm and (host.max_cold_starts or 0) > 0 then
    sandbox.starts_cold, host.cold_starts = true, (host.cold_starts or 0) + 1
    redis.call('ZADD', key('host', host.id, 'cold-starts'), now, sandbox.id)
  end
  host.reserved_cpus = host.reserved_cpus + sandbox.shape.cpus
  host.reserved_memory_mib = host.reserved_memory_mib + sandbox.shape.memory_mib
  save_host(host)
  redis.call('SADD', key('host', host.id, 'sandboxes'), sandbox.id)
  redis.call('ZADD', key('deadlines'), now + START_TIMEOUT_MS, sandbox.id)
  sandbox.host, sandbox.isolation, sandbox.epoch = host.id, host.isolation, sandbox.epoch + 1
  operation.host = host.id
  enter_phase(operation, 'dispatched')
  expect_progress(operation.id)
end

local function place(sandbox, operation, host, is_warm)
  reserve(sandbox, operation, host, is_warm)
  move('sandbox', sandbox, 'starting')
  save('operation', operation)
end

-- Returns what an earlier request with this Idempotency-Key made, or a refusal.
local function recall(project, request)
  local text = request.idempotency_key and redis.call('GET', key('project', project, 'idempotency', request.idempotency_key))
  local earlier = text and cjson.decode(text)
  if earlier and earlier.fingerprint ~= request.fingerprint then
    return nil, refuse('idempotency_conflict', 'this Idempotency-Key was used with another request')
  end
  return earlier and earlier.made
end

local function remember(project, request, made)
  if request.idempotency_key then
    local text = cjson.encode({fingerprint = request.fingerprint, made = made})
    redis.call('SET', key('project', project, 'idempotency', request.idempotency_key), text, 'EX', IDEMPOTENCY_KEPT_S)
  end
end

-- The answer to a request that opens an operation, if it has been made before.
local function recall_change(project, request)
  local earlier, conflict = recall(project, request)
  local operation = earlier and load('operation', earlier)
  return conflict or (operation and change(load('sandbox', operation.sandbox_id), operation))
end

local function host_unless_others_wait(sandbox)
  if redis.call('EXISTS', key('queued-projects')) == 0 then
    return host_for_sandbox(sandbox)
  end
end

local function seek_room(sandbox, operation)
  local host, is_warm = host_unless_others_wait(sandbox)
  if host then
    place(sandbox, operation, host, is_warm)
  else
    join_queue(sandbox)
  end
end

local function as_source(saved, disk_only)
  local source = cjson.decode(cjson.encode(saved))
  source.memory = saved.memory and not disk_only
  return source
end

local function ready_snapshot(project, id_or_name)
  local snapshot, refusal = find_snapshot(project, id_or_name)
  if snapshot and not snapshot.saved then
    return nil, refuse('not_finished', 'the snapshot is still being taken', {operation_id = snapshot.operation_id})
  end
  return snapshot, refusal
end

-- One that has a host at once is logged as queued like any other, but is stored and counted only as starting.
local function add_sandbox(sandbox, operation_id, env, fields, host, is_warm)
  sandbox.state, sandbox.epoch, sandbox.version, sandbox.created_at = 'queued', 0, VERSION, now
  local operation = draft_operation(sandbox, operation_id, 'sandbox.create', fields)
  if host then
    publish('sandbox', sandbox)
    reserve(sandbox, operation, host, is_warm)
    sandbox.state = 'starting'
  end
  insert('operation', operation)
  insert('sandbox', sandbox)
  if env ~= '{}' then
    redis.call('SET', key('sandbox-env', sandbox.id), env)
  end
  return operation
end

local function wait_for(sandbox, awaited_id)
  local outcome = redis.call('GET', key('outcome', awaited_id))
  if outcome then
    return stop_waiting(sandbox, cjson.decode(outcome))
  end
  redis.call('RPUSH', key('waiting', awaited_id), sandbox.id)
  redis.call('ZADD', key('deadlines'), now + LONGEST_WAIT_MS, sandbox.id)
end

function actions.submit(request)
  local sandbox = request.sandbox
  local answer = recall_change(sandbox.project, request)
  if not answer and sandbox.origin then
    local snapshot, refusal = ready_snapshot(sandbox.project, sandbox.origin)
    answer, sandbox.source = refusal, snapshot and as_source(snapshot.saved, request.disk_only)
  end
  if answer then
    return answer
  end
  local over_quota, host, is_warm = refuse_more_sandboxes(sandbox.project, sandbox.shape, 1)
  if not over_quota and not request.awaits then
    host, is_warm = host_unless_others_wait(sandbox)
  end
  local refusal = not host and refuse_if_no_host_fits(sandbox) or over_quota
  if refusal then
    return refusal
  end

  local fields = {memory = sandbox.source and hold_saved(sandbox.source).memory}
  local operation = add_sandbox(sandbox, request.operation_id, request.env, fields, host, is_warm)
  remember(sandbox.project, request, operation.id)
  if request.awaits then
    wait_for(sandbox, request.awaits)
    return change(sandbox)
  elseif not host then
    join_queue(sandbox)
  end
  return change(sandbox, operation)
end

-- The first in a queue goes first, so small work cannot starve large work. Only what can use other hosts may
-- pass something that is stuck.
local function first_with_room(kind, queue, room_index, find_host)
  local stuck, lookahead = {}, redis.call('EXISTS', room_index) == 1 and QUEUE_LOOKAHEAD or 1
  for _, id in ipairs(redis.call('ZRANGE', queue, 0, lookahead - 1)) do
    local record = load(kind, id)
    local demand = demand_of(record)
    if not stuck[demand] then
      local host, is_warm = find_host(record)
      if host then
        return record, host, is_warm
      end
      -- What no host could hold, as after a large one has left, must not hold up the rest. Nor must what avoids some.
      stuck[demand] = not (kind == 'sandbox' and record.failed_on) and not refuse_if_no_host_fits(record)
    end
  end
end

local function end_turn(turns, project)
  local last = redis.call('ZRANGE', turns, -1, -1, 'WITHSCORES')[2] or 0
  redis.call('ZADD', turns, 'XX', last + 1, project)
end

-- Places one waiting sandbox. Projects take turns.
function actions.admit()
  for _, project in ipairs(redis.call('ZRANGE', key('queued-projects'), 0, -1)) do
    local queue = key('project', project, 'queue')
    local sandbox, host, is_warm = first_with_room('sandbox', queue, 'sf:hosts-by-room', host_for_sandbox)
    if sandbox then
      local operation = load('operation', sandbox.operation_id)
      leave_queue(sandbox)
      place(sandbox, operation, host, is_warm)
      end_turn(key('queued-projects'), project)
      return operation
    end
  end
end
