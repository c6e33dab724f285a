-- The actions of `store.py`, which lists the keys.

local base = require('redis.base')
local outboxes = require('redis.outboxes')

local key, now, refuse = base.key, base.now, base.refuse
local actions = {}

local SHORTEST_PAUSE_MS, LONGEST_PAUSE_MS = 1000, 30000
local SHORTEST_RETRY_MS, LONGEST_RETRY_MS = 2000, 3600 * 1000

function actions.add(request)
  local webhooks = key('project', request.project, 'webhooks')
  if redis.call('HLEN', webhooks) >= request.limit then
    return refuse('too_large', 'a project has at most ' .. request.limit .. ' webhooks')
  end
  redis.call('HSET', webhooks, request.id, request.record)
  redis.call('HSET', key('project', request.project, 'webhook-secrets'), request.id, request.secret)
  redis.call('DEL', outboxes.absence_key(request.project))
end

function actions.remove(request)
  if redis.call('HDEL', key('project', request.project, 'webhooks'), request.id) == 0 then
    return refuse('not_found', "there is no webhook '" .. request.id .. "'")
  end
  redis.call('HDEL', key('project', request.project, 'webhook-secrets'), request.id)
  redis.call('ZREM', key('webhooks-due'), request.project .. ' ' .. request.id)
  redis.call('UNLINK', key('webhook', request.id, 'outbox'), key('webhook', request.id, 'status'))
end

-- A new event makes its webhook due even while it is held, by a courier or by a pause.
function actions.claim(request)
  local claimed = {}
  for _, name in ipairs(redis.call('ZRANGEBYSCORE', key('webhooks-due'), '-inf', now, 'LIMIT', 0, request.limit)) do
    base.write_even_if_full()
    local status = key('webhook', string.match(name, ' (.+)'), 'status')
    local held_until = tonumber(redis.call('HGET', status, 'held_until') or 0)
    if held_until <= now then
      held_until = now + request.lease_ms
      redis.call('HSET', status, 'held_until', held_until)
      table.insert(claimed, name)
    end
    redis.call('ZADD', key('webhooks-due'), held_until, name)
  end
  return claimed[1] and claimed
end

function actions.settle(request)
  local outbox, status = key('webhook', request.id, 'outbox'), key('webhook', request.id, 'status')
  if redis.call('HEXISTS', key('project', request.project, 'webhooks'), request.id) == 0 then
    return
  end
  base.write_even_if_full()
  for _, name in ipairs({'delivered', 'dropped'}) do
    local count, bytes = 0, 0
    for _, entry in ipairs(request[name]) do
      local removed = redis.call('ZREM', outbox, entry)
      count, bytes = count + removed, bytes - removed * #entry
    end
    if count > 0 then
      redis.call('HINCRBY', status, name, count)
      redis.call('HINCRBY', status, 'bytes', bytes)
    end
  end
  for _, entry in ipairs(request.failed) do
    local wait_ms = math.floor((now - string.match(entry, ' (%d+)')) / 2)
    redis.call('ZADD', outbox, 'XX', now + math.min(math.max(wait_ms, SHORTEST_RETRY_MS), LONGEST_RETRY_MS), entry)
  end
  if request.miss then
    redis.call('HSET', status, 'last_error', request.miss.cause, 'failed_at', now)
  end
  if request.delivered[1] then
    redis.call('HSET', status, 'delivered_at', now, 'failures', 0)
  elseif request.miss then
    local failures = redis.call('HINCRBY', status, 'failures', 1)
    local doublings = request.miss.is_outage and failures - 1 or 0
    local pause_ms = math.min(SHORTEST_PAUSE_MS * 2 ^ doublings, LONGEST_PAUSE_MS)
    redis.call('HSET', status, 'paused_until', now + pause_ms)
  end
end

function actions.release(request)
  local name, status = request.project .. ' ' .. request.id, key('webhook', request.id, 'status')
  local next_due = redis.call('ZRANGE', key('webhook', request.id, 'outbox'), 0, 0, 'WITHSCORES')[2]
  redis.call('ZREM', key('webhooks-due'), name)
  if redis.call('HEXISTS', key('project', request.project, 'webhooks'), request.id) == 1 then
    local paused_until = redis.call('HGET', status, 'paused_until') or 0
    redis.call('HSET', status, 'held_until', paused_until)
    if next_due then
      redis.call('ZADD', key('webhooks-due'), math.max(next_due, paused_until), name)
    end
  end
end

return actions
