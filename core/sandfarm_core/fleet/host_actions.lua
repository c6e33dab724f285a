-- The actions of `hosts.py`: what workers and operators may do to hosts.

local cordons = require('capacity.cordons')
local hosts = require('capacity.hosts')
local queues = require('capacity.queues')
local operations = require('operations.lifecycle')
local base = require('redis.base')
local batch = require('redis.batch')
local constants = require('redis.constants')
local records = require('redis.records')

local key, now, refuse = base.key, base.now, base.refuse
local actions = {}

-- A start that takes longer is waiting for something other than CPUs, and must not hold up the queue.
local COLD_START_COUNTS_MS = 5000

local function renew_leases(host, ids)
  local until_then, tasks = now + constants.LEASE_MS, nil
  for _, id in ipairs(ids) do
    batch.expect(key('operation', id))
  end
  for _, id in ipairs(ids) do
    local operation = records.load('operation', id)
    if not operation then
      tasks = tasks or batch.numbers(key('host', host.id, 'tasks'))
      if tasks[id] then
        batch.rank(key('tasks-due'), id, until_then)
      end
    elseif operation.host == host.id and not operation.ended_at then
      operations.expect_progress(id)
      if operations.is_leased(operation) then
        operation.leased_until = until_then
        records.put('operation', operation)
      end
    end
  end
end

function actions.heartbeat(request)
  local offer = request.offer
  redis.call('DEL', key('host', offer.id, 'starting'))  -- first, since a full Redis then takes the other writes too
  local known = hosts.load(offer.id)
  local had_room = known and hosts.takes_work(known) and hosts.takes_cold_start(known)
  local host = known or {reserved_cpus = 0, reserved_memory_mib = 0, batch_cpus = 0, batch_memory_mib = 0}
  if offer.isolation == 'microvm' and host.isolation ~= 'microvm' then
    batch.set(key('has-microvms'), '1')
  end
  if offer.gateway ~= host.gateway or offer.cpus ~= host.cpus then
    redis.call('INCR', key('hosts-revision'))
  end
  for name, value in pairs(offer) do
    host[name] = value
  end
  hosts.restock(host, host.warm, host.cached)
  host.version, host.seen_at, host.warm, host.cached = constants.VERSION, now, nil, nil
  if host.disk_mib == cjson.null then
    host.disk_mib, host.disk_free_mib = nil, nil
  end
  if host.cordoned_until and host.cordoned_until <= now then
    cordons.lift(host)
  end
  if (host.cold_starts or 0) > 0 then
    local starts = key('host', host.id, 'cold-starts')
    redis.call('ZREMRANGEBYSCORE', starts, '-inf', now - COLD_START_COUNTS_MS)
    host.cold_starts = redis.call('ZCARD', starts)
  end
  hosts.save(host)
  renew_leases(host, request.operations)
  if not had_room then
    queues.announce_room()
  end
end

-- Ending a drain also lifts a cordon.
function actions.set_draining(request)
  local host = hosts.load(request.id)
  if not host then
    return refuse('not_found', "there is no host '" .. request.id .. "'")
  end
  host.is_draining, host.is_closing = request.is_draining or nil, request.is_closing or nil
  if not host.is_draining then
    cordons.lift(host)
  end
  hosts.save(host)
  redis.call(request.is_draining and 'SADD' or 'SREM', key('draining'), host.id)
  queues.announce_room()
  return host
end

return actions
