-- The actions of `deadlines.py`: what happens to a sandbox, an operation or a task whose time has come.

local cordons = require('capacity.cordons')
local fit = require('capacity.fit')
local hosts = require('capacity.hosts')
local kinds = require('capacity.kinds')
local operations = require('operations.lifecycle')
local base = require('redis.base')
local limits = require('redis.limits')
local records = require('redis.records')
local lifecycle = require('sandboxes.lifecycle')
local timers = require('sandboxes.timers')
local task_ending = require('tasks.ending')
local quotas = require('tenants.quotas')
local due = require('upkeep.due')

local key, now = base.key, base.now
local actions = {}

base.write_even_if_full()

local LONGEST_UNATTENDED_MS = 24 * 3600 * 1000  -- for which a command alone keeps a sandbox from its rest
local RETRIED_SUSPENDS = 5  -- after a minute, then two, and so on

local function expiry_action(sandbox)
  return sandbox.on_expiry or sandbox.is_open_ended and 'suspend' or 'end'
end

-- A sandbox that cannot be suspended is paused. Only one with a stated lifetime is ended if that fails too.
local function rest_expired(sandbox, operation_id)
  local kind, fields = 'sandbox.pause', {stops_clock = true}
  local wish, is_microvm = expiry_action(sandbox), sandbox.isolation == 'microvm'
  local suspends = wish ~= 'pause' and (wish ~= 'keep' or is_microvm)
  local is_hopeless = sandbox.expiry_tried or sandbox.has_lost_writes or (sandbox.failed_rests or 0) > RETRIED_SUSPENDS
  if suspends and not is_hopeless and not quotas.refuse_suspension(sandbox.project) then
    kind, fields = 'sandbox.suspend', {memory = is_microvm and wish ~= 'suspend_disk'}
  end
  fields.spares_commands = sandbox.is_open_ended and sandbox.state == 'running'
    and now < (sandbox.unattended_since or now) + LONGEST_UNATTENDED_MS or nil
  sandbox.expiry_tried = kind
  return operations.begin_on_host(sandbox, operation_id, kind, fields)
end

function actions.expire_next(request)
  local id = due.first('deadlines', now)
  if not id then
    return nil
  end
  local sandbox = records.load('sandbox', id)
  if sandbox.state == 'queued' then
    local _, failure = next(sandbox.failed_on or {})
    local stranded = kinds.why_waited_in_vain(sandbox)
    if stranded then  -- One that is not waking ends, and no sandbox ends as `incompatible_snapshot`.
      lifecycle.give_up(sandbox, sandbox.saved and 'incompatible_snapshot' or 'no_capacity', stranded)
    elseif failure then
      local message = failure.cause .. '; no other host had room for it within the queue timeout'
      lifecycle.give_up(sandbox, 'start_failed', message)
    else
      lifecycle.give_up(sandbox, 'no_capacity', 'no host had room for it within the queue timeout')
    end
    return operations.change(sandbox).operation
  elseif sandbox.state == 'starting' and sandbox.saved then
    cordons.note_silence(sandbox)
    lifecycle.give_up(sandbox, 'start_failed', 'its host did not start it in time')
    return operations.change(sandbox).operation
  elseif sandbox.state == 'starting' then
    return lifecycle.stop(sandbox, request.operation_id, 'start_failed', 'its host did not start it in time').operation
  end
  local is_retained = sandbox.clock_stopped_at or sandbox.state == 'suspended'
  local is_to_rest = not is_retained and expiry_action(sandbox) ~= 'end'
  local operation = sandbox.pending and operations.change(sandbox).operation
  if is_to_rest and sandbox.is_open_ended and sandbox.expiry_tried and not operation then
    sandbox.failed_rests, sandbox.expiry_tried = (sandbox.failed_rests or 0) + 1, nil
    redis.call('ZADD', key('deadlines'), now + 30000 * 2 ^ math.min(sandbox.failed_rests, RETRIED_SUSPENDS), id)
    records.save('sandbox', sandbox)
    return nil
  end
  -- What is being put away is not thrown away.
  local is_saving = operation and operations.SAVING_KINDS[operation.kind] and operation.kind ~= 'sandbox.checkpoint'
  if is_saving or operation and (is_to_rest or operation.stops_clock)
      or is_to_rest and sandbox.expiry_tried ~= 'sandbox.pause' then
    return operation or rest_expired(sandbox, request.operation_id)
  end
  local message = is_retained and 'it was ' .. sandbox.state .. ' for too long' or 'its lifetime ran out'
  return lifecycle.stop(sandbox, request.operation_id, 'expired', message).operation
end

-- An idle sandbox that may not be suspended is paused instead.
local function idle_action(sandbox)
  return quotas.refuse_suspension(sandbox.project) and 'pause' or sandbox.idle.action
end

-- Returns the first operation that an idle sandbox needs.
function actions.rest_next_idle(request)
  for _, id in ipairs(redis.call('ZRANGEBYSCORE', key('idle'), '-inf', now, 'LIMIT', 0, 100)) do
    redis.call('ZADD', key('idle'), now + due.POSTPONEMENT_MS, id)
    local sandbox = records.load('sandbox', id)
    local kind = 'sandbox.' .. idle_action(sandbox)
    if sandbox.pending and sandbox.pending ~= 'sandbox.checkpoint' then
      timers.restart_idle(sandbox)
    elseif not sandbox.pending then
      redis.call('ZREM', key('idle'), id)
      if kind == 'sandbox.suspend' then
        return operations.begin_on_host(sandbox, request.operation_id, kind, {memory = sandbox.isolation == 'microvm'})
      elseif sandbox.state == 'running' then
        return operations.begin_on_host(sandbox, request.operation_id, kind)
      end
    end
  end
end

-- Opens the first checkpoint that is due. One that cannot be taken now is looked at again shortly.
function actions.checkpoint_next(request)
  for _, id in ipairs(redis.call('ZRANGEBYSCORE', key('checkpoints'), '-inf', now, 'LIMIT', 0, 100)) do
    redis.call('ZADD', key('checkpoints'), now + due.POSTPONEMENT_MS, id)
    local sandbox = records.load('sandbox', id)
    local host = hosts.load(sandbox.host)
    -- The upload that a fork awaits becomes its first checkpoint.
    if not (sandbox.pending or sandbox.has_lost_writes or sandbox.is_held or sandbox.awaits_upload
        or host.is_draining or fit.is_too_old(host, sandbox) or limits.refuse_if_redis_is_full()) then
      sandbox.is_uploading = true  -- It takes calls until its host begins.
      local fields = {memory = sandbox.isolation == 'microvm'}
      return operations.begin_on_host(sandbox, request.operation_id, 'sandbox.checkpoint', fields)
    end
  end
end

function actions.next_stalled()
  local id = due.first('due', now)
  if id then
    local operation = records.load('operation', id)
    operations.expect_progress(id)
    if operation and operation.captured and not hosts.load(operation.host) then  -- Its sandbox had been deleted.
      lifecycle.finish_operation(operation, 'failed', {code = 'host_lost', message = 'its host was lost'})
    end
    return operation
  end
end

function actions.retry_next_lost_task(request)
  local id = due.first('tasks-due', request.as_of or now)
  if id then
    task_ending.take_from_silent_host(records.load('task', id), 'its worker stopped', request.is_excused)
    return true
  end
end

function actions.fail_next_late_task()
  local id = due.first('task-deadlines', now)
  if id then
    local failure = {code = 'deadline_exceeded', message = 'it did not finish by its deadline'}
    task_ending.end_task(records.load('task', id), 'failed', failure)
    return true
  end
end

return actions
