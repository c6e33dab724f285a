-- The actions of `operations.py`: canceling an operation, claiming it, and reporting its progress.

local operations = require('operations.lifecycle')
local base = require('redis.base')
local batch = require('redis.batch')
local constants = require('redis.constants')
local records = require('redis.records')
local early_forks = require('sandboxes.early_forks')
local lifecycle = require('sandboxes.lifecycle')

local key, now, refuse = base.key, base.now, base.refuse
local actions = {}

local MAX_START_ATTEMPTS = 3

function actions.cancel(request)
  local operation, refusal = records.load_owned('operation', request)
  if refusal or operation.ended_at then
    return refusal or records.refuse_if_over(operation, 'operation') or operation
  elseif operation.kind ~= 'sandbox.create' then
    return refuse('not_cancelable', 'only a create can be canceled')
  end
  local sandbox = records.load('sandbox', operation.sandbox_id)
  return lifecycle.stop(sandbox, request.operation_id, 'canceled', 'its create operation was canceled').operation
end

local function claim_of(sandbox, operation)
  return {sandbox = sandbox, operation = operation, env = batch.get(key('sandbox-env', sandbox.id)) or '{}'}
end

-- A `claimant` that asks again, since the reply was lost, gets the same claim.
function actions.claim(request)
  local operation = records.load('operation', request.id)
  if not operation or operation.ended_at or operation.host ~= request.host then
    return nil
  end
  records.expect_project(operation.project)
  batch.expect(key('sandbox-env', operation.sandbox_id))
  local sandbox = records.load('sandbox', operation.sandbox_id)
  if operation.claimant == request.claimant then
    return claim_of(sandbox, operation)
  elseif operations.is_leased(operation) then
    return nil
  elseif sandbox.state == 'starting' and operation.attempt - (operation.void_attempt or 0) >= MAX_START_ATTEMPTS then
    local message = 'its host stopped ' .. MAX_START_ATTEMPTS .. ' times while starting it'
    lifecycle.fail_start(sandbox, 'start_failed', message)
    return nil
  end
  local resets_links = operation.kind == 'sandbox.rollback'
    or (operations.SAVING_KINDS[operation.kind] and operation.memory)
  if (sandbox.is_uploading or resets_links) and not operation.captured then
    sandbox.is_uploading, sandbox.resets = nil, (sandbox.resets or 0) + (resets_links and 1 or 0)
    records.save('sandbox', sandbox)
  end
  -- One that was sent just now has time until its worker's next heartbeat.
  if operation.attempt > 0 or now - operation.phases[#operation.phases].started_at > constants.LEASE_MS / 2 then
    operations.expect_progress(operation.id)
  end
  operation.attempt = operation.attempt + 1
  operation.claimant, operation.leased_until = request.claimant, now + constants.LEASE_MS
  operations.enter_phase(operation, request.phase)
  if operation.state == 'queued' then
    records.move('operation', operation, 'running')
  else
    records.save('operation', operation)
  end
  return claim_of(sandbox, operation)
end

function actions.enter_phase(request)
  local operation, sandbox = operations.load_claimed(request)
  if operation then
    operations.enter_phase(operation, request.phase)
    records.save('operation', operation)
    if request.is_uploading then
      sandbox.is_uploading = true
      records.save('sandbox', sandbox)
    end
    return true
  end
end

function actions.start_forks(request)
  local operation = operations.load_claimed(request)
  if operation then
    early_forks.begin(operation, request.saved)
    records.save('operation', operation)
    return true
  end
end

return actions
