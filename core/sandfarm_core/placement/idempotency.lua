-- Requests that carry an Idempotency-Key take effect once.

local operations = require('operations.lifecycle')
local base = require('redis.base')
local batch = require('redis.batch')
local records = require('redis.records')

local key, refuse = base.key, base.refuse

local KEPT_S = 24 * 3600

-- Returns what an earlier request with this Idempotency-Key made, or a refusal.
local function recall(project, request)
  records.expect_project(project)
  local text = request.idempotency_key and batch.get(key('project', project, 'idempotency', request.idempotency_key))
  local earlier = text and cjson.decode(text)
  if earlier and earlier.fingerprint ~= request.fingerprint then
    return nil, refuse('idempotency_conflict', 'this Idempotency-Key was used with another request')
  end
  return earlier and earlier.made
end

local function remember(project, request, made)
  if request.idempotency_key then
    local text = cjson.encode({fingerprint = request.fingerprint, made = made})
    batch.send('SET', key('project', project, 'idempotency', request.idempotency_key), text, 'EX', KEPT_S)
  end
end

-- The answer to a request that opens an operation, if it has been made before.
local function recall_change(project, request)
  local earlier, conflict = recall(project, request)
  local operation = earlier and records.load('operation', earlier)
  return conflict or (operation and operations.change(records.load('sandbox', operation.sandbox_id), operation))
end

return {recall = recall, remember = remember, recall_change = recall_change}
