-- The steps of an operation's life. A sandbox has at most one open operation, but a fork's upload outlasts a delete.

local base = require('redis.base')
local batch = require('redis.batch')
local constants = require('redis.constants')
local records = require('redis.records')

local key, now = base.key, base.now

local SAVING_KINDS = {
  ['sandbox.suspend'] = true, ['sandbox.snapshot'] = true, ['sandbox.fork'] = true, ['sandbox.checkpoint'] = true,
}

local function change(sandbox, operation)
  return {sandbox = sandbox, operation = operation or records.load('operation', sandbox.operation_id)}
end

-- The scheduler dispatches an operation again when this time passes.
local function expect_progress(operation_id)
  batch.rank(key('due'), operation_id, now + constants.LEASE_MS)
end

local function enter_phase(operation, name, ago_ms)
  local last = operation.phases[#operation.phases]
  last.ended_at = ago_ms and math.max(last.started_at, now - ago_ms) or now
  table.insert(operation.phases, {name = name, started_at = last.ended_at})
end

local function draft(sandbox, id, kind, fields)
  local operation = fields or {}
  operation.id, operation.project, operation.kind, operation.state = id, sandbox.project, kind, 'queued'
  operation.sandbox_id, operation.host, operation.attempt = sandbox.id, sandbox.host, 0
  operation.phases = {{name = 'queued', started_at = now}}
  sandbox.operation_id, sandbox.pending = id, kind
  return operation
end

local function begin(sandbox, id, kind, fields)
  local operation = draft(sandbox, id, kind, fields)
  records.insert('operation', operation)
  return operation
end

-- Opens an operation on a sandbox that stays where it is. The caller dispatches it.
local function begin_on_host(sandbox, id, kind, fields)
  local operation = begin(sandbox, id, kind, fields)
  expect_progress(id)
  records.save('sandbox', sandbox)
  return operation
end

-- Whether a worker has claimed it, and still sends heartbeats for it.
local function is_leased(operation)
  return (operation.leased_until or 0) > now and operation.attempt ~= operation.void_attempt
end

-- An operation, if the caller's claim on it still stands, and its sandbox.
local function load_claimed(request)
  records.expect_project(request.project)
  batch.expect(key('sandbox', request.sandbox_id))
  batch.expect(key('sandbox-env', request.sandbox_id))
  local operation = records.load('operation', request.id)
  if operation and operation.state == 'running' and operation.attempt == request.attempt
      and operation.attempt ~= operation.void_attempt then
    return operation, records.load('sandbox', operation.sandbox_id)
  end
end

local function release_lease(operation)
  operation.claimant, operation.leased_until = nil, nil
  batch.rank(key('due'), operation.id, false)
end

local function close(operation, state, failure)
  operation.phases[#operation.phases].ended_at = now
  operation.error = failure
  release_lease(operation)
  records.move('operation', operation, state)
end

return {
  SAVING_KINDS = SAVING_KINDS, change = change, expect_progress = expect_progress, enter_phase = enter_phase,
  draft = draft, begin = begin, begin_on_host = begin_on_host, is_leased = is_leased, load_claimed = load_claimed,
  release_lease = release_lease, close = close,
}
