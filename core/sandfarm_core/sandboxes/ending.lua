-- The end of a sandbox and of its open operation. `lifecycle.lua` also tidies up after one that was saving it.

local operations = require('operations.lifecycle')
local base = require('redis.base')
local batch = require('redis.batch')
local records = require('redis.records')
local checkpoints = require('sandboxes.checkpoints')
local notices = require('sandboxes.notices')
local room = require('sandboxes.room')
local saved_users = require('storage.saved_users')
local mounts = require('volumes.mounts')

local key = base.key

-- Call it before saving a sandbox whose operation is about to be finished.
local function clear_pending(sandbox)
  sandbox.pending, sandbox.is_uploading, sandbox.failed_on, sandbox.former_shape = nil, nil, nil, nil
  saved_users.release(sandbox, 'source')
end

-- The first reason given stands.
local function doom(sandbox, reason, message)
  if not sandbox.end_reason then
    sandbox.end_reason, sandbox.end_message = reason, message
    redis.call('ZREM', key('deadlines'), sandbox.id)
    if sandbox.idle then
      redis.call('ZREM', key('idle'), sandbox.id)
    end
    if not sandbox.started_at then
      batch.set(key('sandbox-env', sandbox.id), false)
    end
  end
  clear_pending(sandbox)
  saved_users.release(sandbox, 'saved')
  checkpoints.forget(sandbox)
end

-- Ends and returns the open operation, if any, of a sandbox that will not run again.
local function settle_operation(sandbox)
  local operation = records.load('operation', sandbox.operation_id)
  if not operation or operation.ended_at then
    return nil
  elseif operation.kind == 'sandbox.delete' then
    operations.close(operation, 'succeeded')
  elseif sandbox.end_reason == 'deleted' or sandbox.end_reason == 'canceled' then
    operations.close(operation, 'canceled')
  else
    operations.close(operation, 'failed', {code = sandbox.end_reason, message = sandbox.end_message})
  end
  return operation
end

local function leave_volumes(sandbox, cause)
  base.write_even_if_full()
  local loss = mounts.note_loss(sandbox, cause)
  if loss then
    sandbox.has_lost_writes = nil  -- This notice matters more, now that its disk is gone.
    notices.give(sandbox, 'volume_writes_lost', loss)
  end
  mounts.leave(sandbox)
end

-- For a sandbox of which nothing is left on any host. Returns the operation that this ends, if any.
local function end_sandbox(sandbox, reason, message)
  doom(sandbox, reason, message)
  if sandbox.mounts then
    leave_volumes(sandbox, message ~= '' and message or sandbox.end_message)
  end
  room.vacate(sandbox)
  records.move('sandbox', sandbox, 'ended')
  return settle_operation(sandbox)
end

return {clear_pending = clear_pending, doom = doom, settle_operation = settle_operation, end_sandbox = end_sandbox}
