-- Placement: choosing a host and reserving room on it are one atomic step.

local START_TIMEOUT_MS = 15 * 60 * 1000
local IDEMPOTENCY_KEPT_S = 24 * 3600
local QUEUE_LOOKAHEAD = 32

local function all_hosts()
  local hosts = redis.call('HVALS', key('hosts'))
  for index, text in ipairs(hosts) do
    hosts[index] = cjson.decode(text)
  end
  return hosts
end

-- A demand for a container is also met by a microVM, never the other way round.
local function could_ever_hold(host, sandbox)
  return (sandbox.isolation ~= 'microvm' or host.isolation == 'microvm')
    and sandbox.shape.cpus <= math.min(host.cpus, host.cpu_capacity)
    and sandbox.shape.memory_mib <= math.min(host.memory_mib, host.memory_capacity_mib)
end

local function least_loaded_host(hosts, sandbox, is_eligible)
  local best, best_load
  for _, host in ipairs(hosts) do
    if now - host.seen_at <= HOST_FRESH_MS and could_ever_hold(host, sandbox)
        and (not is_eligible or is_eligible(host)) then
      local host_load = math.max(
        (host.reserved_cpus + sandbox.shape.cpus) / host.cpu_capacity,
        (host.reserved_memory_mib + sandbox.shape.memory_mib) / host.memory_capacity_mib)
      if host_load <= 1 and (not best or host_load < best_load) then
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
  for _, host in ipairs(hosts) do
    if could_ever_hold(host, sandbox) then
      return nil
    end
  end
  -- A fleet without hosts may be scaling up from nothing, so work waits for it.
  return #hosts > 0 and refuse('no_host_fits', string.format(
    'no host of this farm can run a sandbox with cpus=%d, memory_mib=%d%s',
    sandbox.shape.cpus, sandbox.shape.memory_mib, sandbox.isolation == 'microvm' and ', isolation=microvm' or ''))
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

function actions.submit(request)
  local sandbox = request.sandbox
  local earlier, conflict = recall(sandbox.project, request)
  if earlier or conflict then
    local operation = earlier and load('operation', earlier)
    return conflict or change(load('sandbox', operation.sandbox_id), operation)
  end
  sandbox.isolation = request.isolation
  local hosts = all_hosts()
  local refusal = refuse_if_no_host_fits(hosts, sandbox)
  if refusal then
    return refusal
  end

  sandbox.state, sandbox.epoch = 'queued', 0
  local operation = begin_operation(sandbox, request.operation_id, 'sandbox.create')
  insert('sandbox', sandbox)
  redis.call('SET', key('sandbox-env', sandbox.id), request.env)
  remember(sandbox.project, request, operation.id)

  local others_wait = redis.call('EXISTS', key('queued-projects')) == 1
  local host = not others_wait and least_loaded_host(hosts, sandbox)
  if host then
    place(sandbox, operation, host)
  else
    redis.call('ZADD', key('project', sandbox.project, 'queue'), sandbox.seq, sandbox.id)
    redis.call('ZADD', key('queued-projects'), 'NX', 0, sandbox.project)
    redis.call('ZADD', key('deadlines'), now + request.queue_timeout_ms, sandbox.id)
    announce_room()
  end
  return change(sandbox, operation)
end

-- The first in a queue goes first, so small work cannot starve large work. Only what can use other hosts may
-- pass something that is stuck.
local function first_with_room(kind, queue, find_host)
  local stuck = {}
  for _, id in ipairs(redis.call('ZRANGE', queue, 0, QUEUE_LOOKAHEAD - 1)) do
    local record = load(kind, id)
    local needs_microvm = record.isolation == 'microvm'
    local host = not stuck[needs_microvm] and find_host(record)
    if host then
      return record, host
    end
    -- What no host could hold, as after a large one has left, must not hold up the rest.
    stuck[needs_microvm] = stuck[needs_microvm] or not refuse_if_no_host_fits(all_hosts(), record)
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
