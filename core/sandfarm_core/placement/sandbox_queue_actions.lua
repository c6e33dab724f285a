-- The actions of `placement.py` that record a new sandbox, and place one that waits.

local operations = require('operations.lifecycle')
local host_choice = require('placement.host_choice')
local idempotency = require('placement.idempotency')
local starts = require('placement.starts')
local turns = require('placement.turns')
local base = require('redis.base')
local batch = require('redis.batch')
local records = require('redis.records')
local room = require('sandboxes.room')
local saved_states = require('sandboxes.saved_states')
local sources = require('sandboxes.sources')
local waiting = require('sandboxes.waiting')
local saved_users = require('storage.saved_users')
local quotas = require('tenants.quotas')
local mounts = require('volumes.mounts')

local key = base.key
local actions = {}

-- The quota cannot refuse what a writer has written, so it refuses the writer.
local function refuse_mounts(sandbox)
  return mounts.bind(sandbox) or mounts.refuse_if_taken(sandbox)
    or mounts.writes(sandbox) and quotas.refuse_storing(sandbox.project)
end

function actions.submit(request)
  local sandbox = request.sandbox
  batch.expect(key('has-microvms'))
  local answer = idempotency.recall_change(sandbox.project, request)
  if not answer and sandbox.origin then
    request.disk_only = request.disk_only or sandbox.mounts ~= nil  -- The snapshot's memory knows nothing of them.
    local snapshot, refusal = saved_states.ready_snapshot(sandbox.project, sandbox.origin)
    answer = refusal or sources.choose(sandbox, snapshot.saved, request)
  end
  answer = answer or sandbox.mounts and refuse_mounts(sandbox)
  if answer then
    return answer
  end
  local over_quota, host, is_warm = quotas.refuse_more_sandboxes(sandbox.project, sandbox.shape, 1)
  if not over_quota and not request.awaits then
    host, is_warm = starts.host_unless_others_wait(sandbox)
  end
  local refusal = not host and host_choice.refuse_if_none_fits(sandbox) or over_quota
  if refusal then
    return refusal
  end

  if sandbox.mounts then
    mounts.join(sandbox)
    mounts.lock(sandbox)
    mounts.take_content(sandbox)
  end
  local fields = {memory = sandbox.source and saved_users.hold(sandbox.source).memory}
  local operation = starts.add_sandbox(sandbox, request.operation_id, request.env, fields, host, is_warm)
  idempotency.remember(sandbox.project, request, operation.id)
  if request.awaits then
    waiting.wait_for(sandbox, request.awaits)
    return operations.change(sandbox)
  elseif not host then
    room.join_queue(sandbox)
  end
  return operations.change(sandbox, operation)
end

-- Places one waiting sandbox. Projects take turns.
function actions.admit()
  for _, project in ipairs(redis.call('ZRANGE', key('queued-projects'), 0, -1)) do
    local queue = key('project', project, 'queue')
    local sandbox, host, is_warm = turns.first_with_room('sandbox', queue, 'sf:hosts-by-room', starts.host_for_waiting)
    if sandbox then
      local operation = records.load('operation', sandbox.operation_id)
      room.leave_queue(sandbox)
      starts.place(sandbox, operation, host, is_warm)
      turns.go_last(key('queued-projects'), project)
      return operation
    end
  end
end

return actions
