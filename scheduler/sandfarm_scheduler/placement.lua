-- Placement: choosing a host and reserving room on it are one atomic step.

local START_TIMEOUT_MS = 15 * 60 * 1000
local IDEMPOTENCY_KEPT_S = 24 * 3600
local LONGEST_WAIT_MS = 24 * 3600 * 1000  -- for a build or a fork, which have limits of their own
local QUEUE_LOOKAHEAD = 32

local function all_hosts()
  local hosts = redis.call('HVALS', key('hosts'))
  for index, text in ipairs(hosts) do
    hosts[index] = cjson.decode(text)
  end
  return hosts
end

-- A demand for a container is also met by a microVM, never the other way round. Saved states cross neither way.
local function could_hold_disk(host, sandbox)
  return (sandbox.isolation ~= 'microvm' or host.isolation == 'microvm')
    and (not sandbox.source or sandbox.source.isolation == host.isolation)
    and sandbox.shape.cpus <= math.min(host.cpus, host.cpu_capacity)
    and sandbox.shape.memory_mib <= math.min(host.memory_mib, host.memory_capacity_mib)
end

local function could_ever_hold(host, sandbox)
  local source = sandbox.source
  return could_hold_disk(host, sandbox) and not (source and source.memory and source.host_kind ~= host.kind)
end

-- Records with the same demand can use the same hosts, size apart.
local function demand_of(record)
  local source = record.source
  return source and source.isolation .. (source.memory and source.host_kind or '') or record.isolation == 'microvm'
end

local function least_loaded_host(hosts, sandbox, is_eligible)
  local best, best_load
  for _, host in ipairs(hosts) do
    if now - host.seen_at <= HOST_FRESH_MS and not host.is_draining and not host.is_leaving and could_ever_hold(host, sandbox)
        and (not is_eligible or is_eligible(host)) then
      local host_load = math.max(
        (host.reserved_cpus + sandbox.shape.cpus) / host.cpu_capacity,
        (host.reserved_memory_mib + sandbox.shape.memory_mib) / host.memory_capacity_mib)
      if host_load <= 1 and sandbox.source and sandbox.source.host == host.id then
        return host  -- It has a copy.
      elseif host_load <= 1 and (not best or host_load < best_load) then
        best, best_load = host, host_load
      end
    end
  end
  return best
end

local function place(sandbox, operation, host)
  host.reserved_cpus = host.reserved_cpus + sandbox.shape.cpus
  host.reserved_memory_mib = host.reserved_memory_mib + sandbox.shape.memory_mib
  save_host(host)
  redis.call('SADD', key('host', host.id, 'sandboxes'), sandbox.id)
  redis.call('ZADD', key('deadlines'), now + START_TIMEOUT_MS, sandbox.id)
  sandbox.host, sandbox.isolation, sandbox.epoch = host.id, host.isolation, sandbox.epoch + 1
  move('sandbox', sandbox, 'starting')
  operation.host = host.id
  enter_phase(operation, 'dispatched')
  save('operation', operation)
  expect_progress(operation.id)
end

local function refuse_if_no_host_fits(hosts, sandbox)
  local fits_from_disk = false
  for _, host in ipairs(hosts) do
    if could_ever_hold(host, sandbox) then
      return nil
    end
    fits_from_disk = fits_from_disk or could_hold_disk(host, sandbox)
  end
  if fits_from_disk then
    return refuse('incompatible_snapshot', 'its memory was saved with another CPU, host kernel or Firecracker version, '
      .. 'and cannot be loaded; from_disk starts it from its disk, with its files and without its processes')
  end
  local isolation = sandbox.source and sandbox.source.isolation or sandbox.isolation == 'microvm' and 'microvm'
  -- A fleet without hosts may be scaling up from nothing, so work waits for it.
  return #hosts > 0 and refuse('no_host_fits', string.format(
    'no host of this farm can run a sandbox with cpus=%d, memory_mib=%d%s',
    sandbox.shape.cpus, sandbox.shape.memory_mib, isolation and ', isolation=' .. isolation or ''))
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

local function seek_room(hosts, sandbox, operation)
  local others_wait = redis.call('EXISTS', key('queued-projects')) == 1
  local host = not others_wait and least_loaded_host(hosts, sandbox)
  if host then
    place(sandbox, operation, host)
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

local function add_sandbox(sandbox, operation_id, env, fields)
  sandbox.state, sandbox.epoch = 'queued', 0
  local operation = begin_operation(sandbox, operation_id, 'sandbox.create', fields)
  insert('sandbox', sandbox)
  redis.call('SET', key('sandbox-env', sandbox.id), env)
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
  local sandbox, hosts = request.sandbox, all_hosts()
  local answer = recall_change(sandbox.project, request)
  if not answer and sandbox.origin then
    local snapshot, refusal = ready_snapshot(sandbox.project, sandbox.origin)
    answer, sandbox.source = refusal, snapshot and as_source(snapshot.saved, request.disk_only)
  end
  answer = answer or refuse_if_no_host_fits(hosts, sandbox) or refuse_more_sandboxes(sandbox.project, sandbox.shape, 1)
  if answer then
    return answer
  end

  local fields = {memory = sandbox.source and hold_saved(sandbox.source).memory}
  local operation = add_sandbox(sandbox, request.operation_id, request.env, fields)
  remember(sandbox.project, request, operation.id)
  if request.awaits then
    wait_for(sandbox, request.awaits)
    return change(sandbox)
  end
  seek_room(hosts, sandbox, operation)
  return change(sandbox, operation)
end

-- The first in a queue goes first, so small work cannot starve large work. Only what can use other hosts may
-- pass something that is stuck.
local function first_with_room(kind, queue, find_host)
  local stuck = {}
  for _, id in ipairs(redis.call('ZRANGE', queue, 0, QUEUE_LOOKAHEAD - 1)) do
    local record = load(kind, id)
    local demand = demand_of(record)
    local host = not stuck[demand] and find_host(record)
    if host then
      return record, host
    end
    -- What no host could hold, as after a large one has left, must not hold up the rest.
    stuck[demand] = stuck[demand] or not refuse_if_no_host_fits(all_hosts(), record)
  end
end

local function end_turn(turns, project)
  local last = redis.call('ZRANGE', turns, -1, -1, 'WITHSCORES')[2] or 0
  redis.call('ZADD', turns, 'XX', last + 1, project)
end

-- Places one waiting sandbox. Projects take turns.
function actions.admit()
  local hosts = all_hosts()
  for _, project in ipairs(redis.call('ZRANGE', key('queued-projects'), 0, -1)) do
    local sandbox, host = first_with_room('sandbox', key('project', project, 'queue'), function(waiting)
      return least_loaded_host(hosts, waiting)
    end)
    if sandbox then
      local operation = load('operation', sandbox.operation_id)
      leave_queue(sandbox)
      place(sandbox, operation, host)
      end_turn(key('queued-projects'), project)
      return operation
    end
  end
end
