-- What the API and workers may do to records. The scheduler's actions are in its own package.

local MAX_START_ATTEMPTS = 3

-- An operation, if the caller's claim on it still stands.
local function load_claimed(request)
  local operation = load('operation', request.id)
  if operation and operation.state == 'running' and operation.attempt == request.attempt then
    return operation
  end
end

function actions.stop(request)
  local sandbox, refusal = load_owned('sandbox', request)
  return refusal or stop_sandbox(sandbox, request.operation_id, request.reason, request.message)
end

function actions.extend(request)
  local sandbox, refusal = load_owned('sandbox', request)
  if refusal or sandbox.end_reason then
    return refusal or sandbox
  end
  sandbox.lifetime_s = request.lifetime_s
  if sandbox.state == 'running' then
    sandbox.expires_at = now + math.ceil(request.lifetime_s * 1000)
    redis.call('ZADD', key('deadlines'), sandbox.expires_at, sandbox.id)
  end
  save('sandbox', sandbox)
  return sandbox
end

function actions.cancel(request)
  local operation, refusal = load_owned('operation', request)
  if refusal or operation.state == 'canceled' then
    return refusal or operation
  elseif operation.ended_at then
    return refuse('not_cancelable', 'the operation has already ' .. operation.state)
  elseif operation.kind ~= 'sandbox.create' then
    return refuse('not_cancelable', 'a delete cannot be canceled')
  end
  local sandbox = load('sandbox', operation.sandbox_id)
  return stop_sandbox(sandbox, request.operation_id, 'canceled', 'its create operation was canceled').operation
end

function actions.claim(request)
  local operation = load('operation', request.id)
  if not operation or operation.ended_at or operation.host ~= request.host then
    return nil
  end
  if redis.call('EXISTS', key('lease', operation.id)) == 1 then
    return nil
  end
  local sandbox = load('sandbox', operation.sandbox_id)
  if operation.kind == 'sandbox.create' and operation.attempt >= MAX_START_ATTEMPTS then
    end_sandbox(sandbox, 'start_failed', 'its host stopped ' .. MAX_START_ATTEMPTS .. ' times while starting it')
    return nil
  end
  operation.attempt = operation.attempt + 1
  enter_phase(operation, request.phase)
  expect_progress(operation.id)
  redis.call('SET', key('lease', operation.id), operation.attempt, 'PX', LEASE_MS)
  if operation.state == 'queued' then
    move('operation', operation, 'running')
  else
    save('operation', operation)
  end
  return {sandbox = sandbox, operation = operation, env = redis.call('GET', key('sandbox-env', sandbox.id)) or '{}'}
end

function actions.enter_phase(request)
  local operation = load_claimed(request)
  if operation then
    enter_phase(operation, request.phase)
    save('operation', operation)
    return true
  end
end

function actions.mark_running(request)
  local operation = load_claimed(request)
  local sandbox = operation and load('sandbox', operation.sandbox_id)
  if not sandbox or sandbox.epoch ~= request.epoch then
    return nil
  end
  sandbox.started_at, sandbox.expires_at = now, now + math.ceil(sandbox.lifetime_s * 1000)
  redis.call('ZADD', key('deadlines'), sandbox.expires_at, sandbox.id)
  redis.call('DEL', key('sandbox-env', sandbox.id))
  move('sandbox', sandbox, 'running')
  finish_operation(operation, 'succeeded')
  return true
end

function actions.mark_ended(request)
  local sandbox = load('sandbox', request.id)
  if sandbox and sandbox.epoch == request.epoch and sandbox.state == request.from then
    end_sandbox(sandbox, request.reason, request.message)
    return true
  end
end

function actions.heartbeat(request)
  local host, known = request.offer, load_host(request.offer.id)
  host.version, host.seen_at = VERSION, now
  for _, counter in ipairs({'reserved_cpus', 'reserved_memory_mib', 'batch_cpus', 'batch_memory_mib'}) do
    host[counter] = known and known[counter] or 0
  end
  save_host(host)
  redis.call('DEL', key('host', host.id, 'starting'))
  for _, id in ipairs(request.operations) do
    if redis.call('ZSCORE', key('due'), id) then
      expect_progress(id)
      redis.call('PEXPIRE', key('lease', id), LEASE_MS)
    elseif redis.call('HEXISTS', key('host', host.id, 'tasks'), id) == 1 then
      redis.call('ZADD', key('tasks-due'), now + LEASE_MS, id)
    end
  end
  if not known or now - known.seen_at > HOST_FRESH_MS then
    announce_room()
  end
end

function actions.remove_host(request)
  local host = load_host(request.id)
  local is_starting = request.silent_ms > 0 and redis.call('EXISTS', key('host', request.id, 'starting')) == 1
  if not host or now - host.seen_at < request.silent_ms or is_starting then
    return nil
  end
  for _, id in ipairs(redis.call('SMEMBERS', key('host', host.id, 'sandboxes'))) do
    end_sandbox(load('sandbox', id), 'host_lost', request.message)
  end
  for _, id in ipairs(redis.call('HKEYS', key('host', host.id, 'tasks'))) do
    retry_task(load('task', id), request.message)
  end
  redis.call('HDEL', key('hosts'), host.id)
  return true
end
