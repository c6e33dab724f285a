-- The actions of `store.py`: what the API and workers may do to a sandbox.

local cordons = require('capacity.cordons')
local hosts = require('capacity.hosts')
local queues = require('capacity.queues')
local operations = require('operations.lifecycle')
local base = require('redis.base')
local batch = require('redis.batch')
local records = require('redis.records')
local checkpoints = require('sandboxes.checkpoints')
local early_forks = require('sandboxes.early_forks')
local ending = require('sandboxes.ending')
local lifecycle = require('sandboxes.lifecycle')
local notices = require('sandboxes.notices')
local room = require('sandboxes.room')
local saved_states = require('sandboxes.saved_states')
local timers = require('sandboxes.timers')
local saved_users = require('storage.saved_users')
local mounts = require('volumes.mounts')

local key, now = base.key, base.now
local actions = {}

local IDLE_RETRY_S = 60  -- so that an idle sandbox is not saved over and over while the object store is down

-- Saves a sandbox that may be in that state already.
local function enter_state(sandbox, state)
  if sandbox.state == state then
    records.save('sandbox', sandbox)
  else
    records.move('sandbox', sandbox, state)
  end
end

function actions.stop(request)
  local sandbox, refusal = records.load_owned('sandbox', request)
  return refusal or lifecycle.stop(sandbox, request.operation_id, request.reason, request.message)
end

-- Sets whatever the request names. An `idle` of false removes the policy.
function actions.update(request)
  local sandbox, refusal = records.load_owned('sandbox', request)
  if refusal or sandbox.end_reason then
    return refusal or sandbox
  end
  local is_on_host = sandbox.state == 'running' or sandbox.state == 'paused'
  local clock_runs = is_on_host and not sandbox.clock_stopped_at
  local is_longer = request.lifetime_s and not sandbox.is_open_ended
    and not (clock_runs and now + request.lifetime_s * 1000 < sandbox.expires_at)
  if request.lifetime_s and (is_longer or not request.only_longer) then
    sandbox.lifetime_s, sandbox.remaining_s, sandbox.is_open_ended = request.lifetime_s, nil, nil
    if clock_runs then
      timers.set_expiry(sandbox, request.lifetime_s)
    end
  end
  if request.retention_s then
    sandbox.retention_s = request.retention_s
    if sandbox.clock_stopped_at and (is_on_host or sandbox.state == 'suspended') then
      timers.stop_clock(sandbox, request.retention_s)
    end
  end
  sandbox.on_expiry, sandbox.annex = request.on_expiry or sandbox.on_expiry, request.annex or sandbox.annex
  if request.idle ~= nil then
    sandbox.idle = request.idle or nil
    redis.call('ZREM', key('idle'), sandbox.id)
    if is_on_host then
      timers.restart_idle(sandbox)
    end
  end
  if request.checkpoint_every_s then
    checkpoints.set_interval(sandbox, request.checkpoint_every_s)
  end
  timers.renew(sandbox)
  records.save('sandbox', sandbox)
  return sandbox
end

function actions.touch(request)
  for id, timeout_s in pairs(request.timeouts) do
    redis.call('ZADD', key('idle'), 'XX', now + math.ceil(timeout_s * 1000), id)
  end
  for _, id in ipairs(request.renewed) do
    local sandbox = records.load('sandbox', id)
    if sandbox and timers.renew(sandbox) then
      records.put('sandbox', sandbox)  -- Use is no event.
    end
  end
end

-- For a sandbox that now runs from its `source`.
local function take_on_source(sandbox, operation)
  local source = sandbox.source
  sandbox.has_lost_writes, sandbox.is_held = nil, nil
  sandbox.disk_faults = source.memory and source.disk_faults or nil
  if sandbox.former_shape and not sandbox.is_recovering then
    notices.give(sandbox, 'processes_lost', 'it was resized, so it started from its disk, without its processes')
  elseif sandbox.is_recovering and operation.kind == 'sandbox.wake' then
    notices.give_for_checkpoint(sandbox, source)
  end
  sandbox.is_recovering = nil
  -- A snapshot lacks the variables that a create from it has added, so it is no checkpoint of the new sandbox.
  local is_made_of_snapshot = operation.kind == 'sandbox.create' and string.find(sandbox.origin, '^snap')
  if not (source.is_local or is_made_of_snapshot) then
    checkpoints.keep(sandbox, source, operation.kind == 'sandbox.rollback')
  end
end

-- Finishes a create, a wake or a rollback. Asking twice is asking once.
function actions.mark_running(request)
  local operation, sandbox = operations.load_claimed(request)
  if not operation then
    operation = records.load('operation', request.id)
    return operation and operation.state == 'succeeded' and operation.attempt == request.attempt
  elseif sandbox.epoch ~= request.epoch then
    return nil
  end
  if sandbox.state == 'starting' then
    sandbox.started_at = now
    cordons.note_success(sandbox)
    local was_at_limit = sandbox.starts_cold and not hosts.takes_cold_start(hosts.load(sandbox.host))
    if room.end_cold_start(sandbox) then
      hosts.save(hosts.load(sandbox.host))
    end
    if was_at_limit then
      queues.announce_room()
    end
  end
  if sandbox.state == 'starting' or sandbox.clock_stopped_at then
    if sandbox.remaining_s then
      timers.set_expiry(sandbox, sandbox.remaining_s)
    else
      timers.start_lifetime(sandbox)
    end
    sandbox.remaining_s, sandbox.clock_stopped_at, sandbox.is_moving = nil, nil, nil
  end
  timers.renew(sandbox)
  if sandbox.source then
    take_on_source(sandbox, operation)
  end
  sandbox.has_unstored_writes = sandbox.mounts and mounts.writes(sandbox) or nil
  checkpoints.schedule(sandbox)
  batch.set(key('sandbox-env', sandbox.id), false)
  ending.clear_pending(sandbox)
  saved_users.release(sandbox, 'saved')
  timers.restart_idle(sandbox)
  enter_state(sandbox, 'running')
  lifecycle.finish_operation(operation, 'succeeded')
  return true
end

function actions.mark_paused(request)
  local operation, sandbox = operations.load_claimed(request)
  if operation then
    ending.clear_pending(sandbox)
    if operation.stops_clock then
      lifecycle.stop_clock(sandbox, request.retention_s)
    end
    enter_state(sandbox, 'paused')
    lifecycle.finish_operation(operation, 'succeeded')
    return true
  end
end

local function suspend(sandbox, operation, request)
  if operation.is_move and sandbox.state == 'running' then
    local is_last_host = hosts.load(sandbox.host).is_closing and not hosts.any(hosts.takes_work)
    lifecycle.begin_move(sandbox, not (is_last_host or sandbox.has_lost_writes))
  end
  if request.loses_processes then
    local cause = operation.is_move and 'its host was drained' or 'it was suspended without its memory'
    notices.give(sandbox, 'processes_lost', cause .. ', which ended its processes; its files are kept')
  end
  sandbox.saved = saved_users.hold(request.saved)
  lifecycle.stop_clock(sandbox, request.retention_s)
  sandbox.has_unstored_writes = nil
  lifecycle.enter_suspension(sandbox)
end

-- Once its volumes have moved on, the memory of an earlier checkpoint no longer fits them.
local function go_on_after_saving(sandbox, operation, saved, has_stored_volumes)
  local has_better = sandbox.checkpoint and sandbox.checkpoint.memory and not saved.memory
  if has_stored_volumes or not (has_better or sandbox.has_lost_writes) then
    checkpoints.keep(sandbox, saved, operation.kind == 'sandbox.snapshot')
    if has_better then
      checkpoints.take_soon(sandbox)
    end
  end
  ending.clear_pending(sandbox)
  if operation.kind ~= 'sandbox.checkpoint' then  -- which is no use of it
    timers.renew(sandbox)
  end
  records.save('sandbox', sandbox)
end

-- Finishes a suspend, a snapshot, a fork or a checkpoint, whose upload has been verified.
function actions.mark_saved(request)
  local operation, sandbox = operations.load_claimed(request)
  if not operation then
    return nil
  elseif request.contents then
    mounts.store(sandbox, request.contents)
  else
    mounts.note_loss(sandbox, "its host's disk failed some of those writes")
  end
  if operation.kind == 'sandbox.suspend' then
    suspend(sandbox, operation, request)
  elseif sandbox.operation_id == operation.id then
    go_on_after_saving(sandbox, operation, request.saved, request.contents)
  end
  if operation.kind == 'sandbox.fork' then
    early_forks.note_upload(operation, request.saved)
  end
  local snapshot = operation.snapshot_id and records.load('snapshot', operation.snapshot_id)
  if snapshot then
    snapshot.saved = saved_users.hold(request.saved)
    saved_states.save_snapshot(snapshot)
  end
  lifecycle.finish_operation(operation, 'succeeded')
  return true
end

-- For a delete. With `contents` it records them, and otherwise says why they are not stored yet.
function actions.report_volumes(request)
  local operation, sandbox = operations.load_claimed(request)
  if not operation then
    return nil
  elseif request.contents then
    mounts.store(sandbox, request.contents)
    sandbox.has_unstored_writes = nil
    notices.withdraw(sandbox, 'volume_not_stored')
    records.save('sandbox', sandbox)
  elseif not (sandbox.notice and sandbox.notice.code == 'volume_not_stored') then
    sandbox.has_lost_writes = nil
    notices.give(sandbox, 'volume_not_stored', 'its volumes are not stored yet, and its host keeps trying: '
      .. request.cause)
    records.save('sandbox', sandbox)
  end
  return true
end

-- Fails an operation that has left its sandbox as it was.
function actions.mark_failed(request)
  local operation, sandbox = operations.load_claimed(request)
  if not operation then
    return nil
  elseif sandbox.operation_id == operation.id then
    ending.clear_pending(sandbox)
    if operation.kind == 'sandbox.checkpoint' then
      checkpoints.note_failure(sandbox, request.failure)
    else
      timers.restart_idle(sandbox, IDLE_RETRY_S)
    end
    records.save('sandbox', sandbox)
  end
  lifecycle.fail_operation(operation, request.failure)
  return true
end

-- Calls off the rest of a sandbox that nobody has used, but in which a command is running.
function actions.mark_busy(request)
  local operation, sandbox = operations.load_claimed(request)
  if operation and operation.spares_commands then
    local unattended_since = sandbox.unattended_since or now
    ending.clear_pending(sandbox)
    timers.set_expiry(sandbox, timers.lifetime_of(sandbox))
    sandbox.unattended_since = unattended_since
    records.save('sandbox', sandbox)
    lifecycle.finish_operation(operation, 'canceled')
    return true
  end
end

function actions.report_disk(request)
  local sandbox = records.load('sandbox', request.id)
  if not sandbox or sandbox.epoch ~= request.epoch or not sandbox.host or sandbox.end_reason then
    return nil
  elseif request.faults then
    sandbox.disk_faults, sandbox.has_lost_writes = request.faults, true
    notices.give(sandbox, 'writes_lost', request.message)
  elseif request.is_held then
    notices.give(sandbox, 'host_disk_low', "its host's disk is nearly full, so it is paused until there is room")
  else
    notices.withdraw(sandbox, 'host_disk_low')
  end
  sandbox.is_held = request.is_held or nil
  records.save('sandbox', sandbox)
end

-- A delete that has nothing to store is done without a claim, so its one phase is recorded afterwards.
local function note_removal(operation, took_ms)
  operation.attempt = operation.attempt + 1
  operations.enter_phase(operation, 'removing', took_ms)
  records.put('operation', operation)
end

function actions.mark_ended(request)
  records.expect_project(request.project)
  batch.expect(key('operation', request.operation_id))
  local sandbox = records.load('sandbox', request.id)
  if sandbox and sandbox.epoch == request.epoch and sandbox.operation_id == request.operation_id
      and sandbox.state == request.state then
    if request.removal_ms then
      note_removal(records.load('operation', sandbox.operation_id), request.removal_ms)
    end
    local settle = request.try_elsewhere and lifecycle.fail_start or lifecycle.give_up
    settle(sandbox, request.reason, request.message)
    return true
  end
end

return actions
