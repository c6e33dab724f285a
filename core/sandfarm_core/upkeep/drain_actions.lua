-- The actions of `drains.py`, which move sandboxes off draining hosts.
--
--   sf:draining       set  the hosts that are draining
--   sf:moving         set  sandboxes that a drain or a host's loss has suspended, and that are to be woken elsewhere
--   sf:host:H:moves   set  sandboxes that its drain may still be suspending

local operations = require('operations.lifecycle')
local transitions = require('placement.transitions')
local base = require('redis.base')
local records = require('redis.records')

local key, now = base.key, base.now
local actions = {}

local MOVES_AT_ONCE = 4  -- for each host
local MOVE_RETRY_MS = 30000
local SANDBOXES_EXAMINED = 50  -- of a host, in one step

local function next_to_move(host_id)
  local moves, busy = key('host', host_id, 'moves'), 0
  for _, id in ipairs(redis.call('SMEMBERS', moves)) do
    local sandbox = records.load('sandbox', id)
    if sandbox and sandbox.pending == 'sandbox.suspend' then
      busy = busy + 1
    else
      redis.call('SREM', moves, id)
    end
  end
  local here = key('host', host_id, 'sandboxes')
  for _, id in ipairs(busy < MOVES_AT_ONCE and redis.call('SRANDMEMBER', here, SANDBOXES_EXAMINED) or {}) do
    local sandbox = records.load('sandbox', id)
    if not sandbox.pending and not (sandbox.move_tried_on == host_id and now < sandbox.move_again_at) then
      redis.call('SADD', moves, id)
      return sandbox
    end
  end
end

function actions.suspend_next(request)
  for _, host_id in ipairs(redis.call('SMEMBERS', key('draining'))) do
    local sandbox = next_to_move(host_id)
    if sandbox then
      sandbox.move_tried_on, sandbox.move_again_at = host_id, now + MOVE_RETRY_MS
      local fields = {memory = transitions.keeps_memory(sandbox, request), is_move = true}
      return operations.begin_on_host(sandbox, request.operation_id, 'sandbox.suspend', fields)
    end
  end
end

-- One that no host can take stays suspended, and wakes when it is next used. A move is not new work, so no quota
-- refuses it.
function actions.wake_next(request)
  for id in function() return redis.call('SPOP', key('moving')) or nil end do
    local sandbox = records.load('sandbox', id)
    local operation = sandbox and sandbox.state == 'suspended' and sandbox.is_moving ~= false
      and transitions.begin[request.kind](sandbox, request)
    if operation then
      return operation
    end
  end
end

return actions
