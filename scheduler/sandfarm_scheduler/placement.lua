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

local function least_loaded_host(hosts, sandbox)
  local best, best_load
  for _, host in ipairs(hosts) do
    if now - host.seen_at <= HOST_FRESH_MS and could_ever_hold(host, sandbox) then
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

local function replay(earlier, fingerprint)
  if earlier.fingerprint ~= fingerprint then
    return refuse('idempotency_conflict', 'this Idempotency-Key was used with another request')
  end
  local operation = load('operation', earlier.operation_id)
  return change(load('sandbox', operation.sandbox_id), operation)
end

function actions.submit(request)
  local sandbox = request.sandbox
  local memo = request.idempotency_key and key('project', sandbox.project, 'idempotency', request.idempotency_key)
  local earlier = memo and redis.call('GET', memo)
  if earlier then
    return replay(cjson.decode(earlier), request.fingerprint)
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
  if memo then
    local text = cjson.encode({fingerprint = request.fingerprint, operation_id = operation.id})
    redis.call('SET', memo, text, 'EX', IDEMPOTENCY_KEPT_S)
  end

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

-- Within a project the oldest goes first, so small sandboxes cannot starve a large one. Only a sandbox that
-- can use other hosts may pass one that is stuck.
local function admit_from(project, hosts)
  local stuck = {}
  for _, id in ipairs(redis.call('ZRANGE', key('project', project, 'queue'), 0, QUEUE_LOOKAHEAD - 1)) do
    local sandbox = load('sandbox', id)
    local needs_microvm = sandbox.isolation == 'microvm'
    local host = not stuck[needs_microvm] and least_loaded_host(hosts, sandbox)
    if host then
      local operation = load('operation', sandbox.operation_id)
      leave_queue(sandbox)
      place(sandbox, operation, host)
      return operation
    end
    stuck[needs_microvm] = true
  end
end

-- Places one waiting sandbox. Projects take turns.
function actions.admit()
  local hosts = all_hosts()
  local projects = redis.call('ZRANGE', key('queued-projects'), 0, -1)
  for _, project in ipairs(projects) do
    local operation = admit_from(project, hosts)
    if operation then
      local last_turn = redis.call('ZSCORE', key('queued-projects'), projects[#projects]) or 0
      redis.call('ZADD', key('queued-projects'), 'XX', last_turn + 1, project)
      return operation
    end
  end
end
