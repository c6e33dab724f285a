-- The steps of a sandbox's life that several actions share. A sandbox has at most one open operation.

local OPERATION_LOG_KEPT_S = 3600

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

local function begin_operation(sandbox, id, kind)
  local operation = {
    id = id, project = sandbox.project, kind = kind, state = 'queued', sandbox_id = sandbox.id,
    host = sandbox.host, attempt = 0, phases = {{name = 'queued', started_at = now}},
  }
  sandbox.operation_id = id
  insert('operation', operation)
  return operation
end

local function finish_operation(operation, state, failure)
  operation.phases[#operation.phases].ended_at = now
  operation.error = failure
  move('operation', operation, state)
  redis.call('ZREM', key('due'), operation.id)
  redis.call('DEL', key('lease', operation.id))
  redis.call('EXPIRE', key('operation-log', operation.id), OPERATION_LOG_KEPT_S)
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

local function release_reservation(sandbox)
  if redis.call('SREM', key('host', sandbox.host, 'sandboxes'), sandbox.id) == 1 then
    local host = load_host(sandbox.host)
    host.reserved_cpus = host.reserved_cpus - sandbox.shape.cpus
    host.reserved_memory_mib = host.reserved_memory_mib - sandbox.shape.memory_mib
    save_host(host)
  end
end

-- The first reason given stands.
local function doom(sandbox, reason, message)
  if not sandbox.end_reason then
    sandbox.end_reason, sandbox.end_message = reason, message
  end
  redis.call('ZREM', key('deadlines'), sandbox.id)
  redis.call('DEL', key('sandbox-env', sandbox.id))
end

-- For a sandbox of which nothing is left on any host.
local function end_sandbox(sandbox, reason, message)
  doom(sandbox, reason, message)
  if sandbox.host then
    release_reservation(sandbox)
  else
    leave_queue(sandbox)
  end
  move('sandbox', sandbox, 'ended')
  settle_operation(sandbox)
  announce_room()
end

-- For a sandbox that a host may hold: opens the delete operation that the caller then dispatches.
local function stop_sandbox(sandbox, operation_id, reason, message)
  if sandbox.state == 'stopping' then
    return change(sandbox)
  end
  doom(sandbox, reason, message)
  settle_operation(sandbox)
  if sandbox.state == 'ended' then
    local latest = load('operation', sandbox.operation_id)
    if latest and latest.kind == 'sandbox.delete' then
      return change(sandbox, latest)
    end
  end
  local operation = begin_operation(sandbox, operation_id, 'sandbox.delete')
  if sandbox.state == 'ended' then
    save('sandbox', sandbox)
    settle_operation(sandbox)
  elseif sandbox.state == 'queued' then
    end_sandbox(sandbox)
  else
    expect_progress(operation.id)
    move('sandbox', sandbox, 'stopping')
  end
  return change(sandbox)
end
