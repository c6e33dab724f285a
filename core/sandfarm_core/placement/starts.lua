-- Giving a sandbox a host. Choosing one and reserving room on it are one atomic step.

local hosts = require('capacity.hosts')
local operations = require('operations.lifecycle')
local host_choice = require('placement.host_choice')
local base = require('redis.base')
local batch = require('redis.batch')
local constants = require('redis.constants')
local event_log = require('redis.event_log')
local records = require('redis.records')
local room = require('sandboxes.room')

local key, now = base.key, base.now

local START_TIMEOUT_MS = 15 * 60 * 1000

-- The caller saves both records.
local function reserve(sandbox, operation, host, is_warm)
  if not is_warm and host.max_cold_starts > 0 then
    sandbox.starts_cold, host.cold_starts = true, (host.cold_starts or 0) + 1
    redis.call('ZADD', key('host', host.id, 'cold-starts'), now, sandbox.id)
  end
  host.reserved_cpus = host.reserved_cpus + sandbox.shape.cpus
  host.reserved_memory_mib = host.reserved_memory_mib + sandbox.shape.memory_mib
  hosts.save(host)
  redis.call('SADD', key('host', host.id, 'sandboxes'), sandbox.id)
  redis.call('ZADD', key('deadlines'), now + START_TIMEOUT_MS, sandbox.id)
  sandbox.host, sandbox.isolation, sandbox.epoch = host.id, host.isolation, sandbox.epoch + 1
  operation.host = host.id
  if sandbox.source then
    operation.memory = sandbox.source.memory
  end
  operations.enter_phase(operation, 'dispatched')
  operations.expect_progress(operation.id)
end

local function place(sandbox, operation, host, is_warm)
  reserve(sandbox, operation, host, is_warm)
  records.move('sandbox', sandbox, 'starting')
  records.save('operation', operation)
end

-- What comes back from a checkpoint goes without its memory rather than not at all. Hosts may change while it waits.
local function drop_memory_if_unloadable(sandbox)
  if sandbox.is_recovering and sandbox.source.id == sandbox.saved.id then
    sandbox.source.memory = sandbox.source.memory and not host_choice.refuse_if_none_fits(sandbox)
  end
end

local function host_for_waiting(sandbox)
  drop_memory_if_unloadable(sandbox)
  return host_choice.for_sandbox(sandbox)
end

local function host_unless_others_wait(sandbox)
  if redis.call('EXISTS', key('queued-projects')) == 0 then
    return host_choice.for_sandbox(sandbox)
  end
end

local function seek_room(sandbox, operation)
  local host, is_warm = host_unless_others_wait(sandbox)
  if host then
    place(sandbox, operation, host, is_warm)
  else
    room.join_queue(sandbox)
  end
end

-- One that has a host at once is logged as queued like any other, but is stored and counted only as starting.
local function add_sandbox(sandbox, operation_id, env, fields, host, is_warm)
  sandbox.state, sandbox.epoch, sandbox.version, sandbox.created_at = 'queued', 0, constants.VERSION, now
  local operation = operations.draft(sandbox, operation_id, 'sandbox.create', fields)
  if host then
    event_log.publish('sandbox', sandbox)
    reserve(sandbox, operation, host, is_warm)
    sandbox.state = 'starting'
  end
  records.insert('operation', operation)
  records.insert('sandbox', sandbox)
  if env ~= '{}' then
    batch.set(key('sandbox-env', sandbox.id), env)
  end
  return operation
end

return {
  place = place, host_unless_others_wait = host_unless_others_wait, seek_room = seek_room, add_sandbox = add_sandbox,
  drop_memory_if_unloadable = drop_memory_if_unloadable, host_for_waiting = host_for_waiting,
}
