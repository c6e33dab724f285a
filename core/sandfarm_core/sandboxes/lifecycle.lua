-- How a sandbox's operations finish, and how it leaves its host or loses it.

local cordons = require('capacity.cordons')
local fit = require('capacity.fit')
local hosts = require('capacity.hosts')
local operations = require('operations.lifecycle')
local base = require('redis.base')
local constants = require('redis.constants')
local records = require('redis.records')
local usage = require('redis.usage')
local checkpoints = require('sandboxes.checkpoints')
local early_forks = require('sandboxes.early_forks')
local ending = require('sandboxes.ending')
local notices = require('sandboxes.notices')
local room = require('sandboxes.room')
local saved_states = require('sandboxes.saved_states')
local timers = require('sandboxes.timers')
local waiting = require('sandboxes.waiting')
local saved_users = require('storage.saved_users')
local mounts = require('volumes.mounts')

local key, now = base.key, base.now

local MAX_HOSTS_TRIED = 3

local function not_forked(operation, failure)
  return 'sandbox ' .. operation.sandbox_id .. ' was not forked: ' .. (failure and failure.message or 'it was deleted')
end

-- Clears up after an operation that was to save a sandbox: unfinished uploads, and what waited for it in vain.
local function tidy_after_saving(operation)
  if not (operation and operations.SAVING_KINDS[operation.kind]) then
    return
  end
  for attempt = 1, operation.attempt do
    saved_users.collect_if_unheld(operation.id .. '-' .. attempt)
  end
  local snapshot = operation.snapshot_id and records.load('snapshot', operation.snapshot_id)
  if snapshot and not snapshot.saved then
    saved_states.forget_snapshot(snapshot)
  end
  local message = not_forked(operation, operation.error)
  waiting.settle(operation.id, {failure = {message = message}})
  if operation.captured then
    early_forks.strand(operation, message)
    saved_users.release_id(operation.captured.id)
  end
end

local function finish_operation(operation, state, failure)
  operations.close(operation, state, failure)
  tidy_after_saving(operation)
end

-- A fork whose copies can all run where they are has done what was asked, even if its upload fails.
local function fail_operation(operation, failure)
  if operation.captured and not early_forks.strand(operation, not_forked(operation, failure), true) then
    return finish_operation(operation, 'succeeded')
  end
  finish_operation(operation, 'failed', failure)
end

local function stop_clock(sandbox, retention_s)
  timers.stop_clock(sandbox, math.min(retention_s, sandbox.retention_s or math.huge))
end

-- For a running sandbox that leaves its host without being asked to. That does not lengthen its life.
local function begin_move(sandbox, wakes_elsewhere)
  sandbox.is_moving, sandbox.remaining_s = true, math.max(1, (sandbox.expires_at - now) / 1000)
  if wakes_elsewhere then
    redis.call('SADD', key('moving'), sandbox.id)
  end
end

local function enter_suspension(sandbox)
  room.vacate(sandbox)
  if sandbox.former_shape then
    usage.reshape(sandbox, sandbox.former_shape)
  end
  ending.clear_pending(sandbox)
  checkpoints.forget(sandbox)
  sandbox.host, sandbox.is_held = nil, nil
  redis.call('ZREM', key('idle'), sandbox.id)
  redis.call('ZADD', key('deadlines'), sandbox.expires_at, sandbox.id)
  records.move('sandbox', sandbox, 'suspended')
end

-- It is as if a drain had suspended it at its checkpoint: one that was running is woken elsewhere.
local function fall_back_to_checkpoint(sandbox, failure)
  local operation = sandbox.pending and records.load('operation', sandbox.operation_id)
  sandbox.saved, sandbox.is_recovering, sandbox.has_lost_writes = saved_users.hold(sandbox.checkpoint), true, nil
  sandbox.saved.host = ''
  mounts.note_loss(sandbox, failure.message)
  notices.give_for_checkpoint(sandbox, sandbox.saved)
  if sandbox.state == 'running' then
    begin_move(sandbox, true)
  end
  stop_clock(sandbox, constants.SUSPENDED_RETENTION_MS / 1000)
  enter_suspension(sandbox)
  if operation then
    finish_operation(operation, 'failed', failure)
  end
end

-- For a sandbox that cannot go on where it is. One that was waking loses nothing: it is suspended again.
local function give_up(sandbox, reason, message)
  if sandbox.checkpoint and reason == 'host_lost' then
    return fall_back_to_checkpoint(sandbox, {code = reason, message = message})
  elseif not sandbox.saved then
    return tidy_after_saving(ending.end_sandbox(sandbox, reason, message))
  end
  if sandbox.saved.host == sandbox.host then
    sandbox.saved.host = ''  -- The next wake need not prefer the host on which this one failed.
  end
  enter_suspension(sandbox)
  finish_operation(records.load('operation', sandbox.operation_id), 'failed', {code = reason, message = message})
end

-- For a start that its host has failed. It waits for another, if there is one to wait for.
local function fail_start(sandbox, reason, message)
  cordons.note_failure(sandbox, message)
  local tried = 0
  for _ in pairs(sandbox.failed_on) do
    tried = tried + 1
  end
  local function is_worth_trying(host)
    return hosts.takes_work(host) and fit.could_ever_hold(host, sandbox) and not cordons.has_failed(host, sandbox)
  end
  local is_tied_to_host = sandbox.source and sandbox.source.is_local and not sandbox.awaits_upload
  if tried >= MAX_HOSTS_TRIED or is_tied_to_host or not hosts.any(is_worth_trying) then
    return give_up(sandbox, reason, message)
  end
  local operation = records.load('operation', sandbox.operation_id)
  room.vacate(sandbox)
  sandbox.host, operation.host, operation.void_attempt = nil, nil, operation.attempt
  operations.enter_phase(operation, 'queued')
  operations.release_lease(operation)
  records.move('sandbox', sandbox, 'queued')
  records.save('operation', operation)
  room.join_queue(sandbox)
end

-- For a sandbox that a host may hold: opens the delete operation that the caller then dispatches.
local function stop(sandbox, operation_id, reason, message)
  if sandbox.state == 'stopping' then
    return operations.change(sandbox)
  end
  local is_at_rest = sandbox.state == 'running' and not sandbox.pending
  -- Its forks may need the upload, which does not need it.
  local uploads_for_forks = sandbox.pending == 'sandbox.fork' and operations.change(sandbox).operation.captured
  ending.doom(sandbox, reason, message)
  if not (is_at_rest or uploads_for_forks) then
    tidy_after_saving(ending.settle_operation(sandbox))
  end
  if sandbox.state == 'ended' then
    local latest = records.load('operation', sandbox.operation_id)
    if latest and latest.kind == 'sandbox.delete' then
      return operations.change(sandbox, latest)
    end
  end
  local fields = {stores_volumes = sandbox.has_unstored_writes}
  local operation = operations.begin(sandbox, operation_id, 'sandbox.delete', fields)
  if sandbox.state == 'ended' then
    base.write_even_if_full()
    ending.clear_pending(sandbox)
    records.save('sandbox', sandbox)
    ending.settle_operation(sandbox)
  elseif not sandbox.host then
    ending.end_sandbox(sandbox)
  else
    operations.expect_progress(operation.id)
    records.move('sandbox', sandbox, 'stopping')
    return operations.change(sandbox, operation)
  end
  return operations.change(sandbox)
end

return {
  finish_operation = finish_operation, fail_operation = fail_operation, stop_clock = stop_clock,
  begin_move = begin_move, enter_suspension = enter_suspension, give_up = give_up, fail_start = fail_start, stop = stop,
}
