-- Queues a change of state for the project's webhooks, in the step that makes it. `webhooks/store.py` lists the keys.

local base = require('redis.base')

local key, now = base.key, base.now

local MAX_WAITING_PER_PROJECT = 100000
local NOUNS = {job = 'job', ['template.build'] = 'build'}

local webhooks_by_project = {}

local function webhooks_of(project)
  if not webhooks_by_project[project] then
    local webhooks = redis.call('HVALS', key('project', project, 'webhooks'))
    for index, text in ipairs(webhooks) do
      webhooks[index] = cjson.decode(text)
    end
    webhooks_by_project[project] = webhooks
  end
  return webhooks_by_project[project]
end

local function wants(webhook, noun, event_type)
  for _, wanted in ipairs(webhook.events) do
    if wanted == noun or wanted == event_type then
      return true
    end
  end
  return #webhook.events == 0
end

local function post(kind, record, text)
  local webhooks, noun = webhooks_of(record.project), NOUNS[record.kind] or kind
  local event_type = noun .. '.' .. (record.ended_at and 'ended' or record.state)
  for _, webhook in ipairs(webhooks) do
    if wants(webhook, noun, event_type) then
      local outbox = key('webhook', webhook.id, 'outbox')
      if redis.call('ZCARD', outbox) >= MAX_WAITING_PER_PROJECT / #webhooks then
        redis.call('HINCRBY', key('webhook', webhook.id, 'status'), 'dropped', 1)
      else  -- Entries that are due together are sorted by their text, and so by the counter.
        redis.call('ZADD', outbox, now, string.format('%015d %d %s %s ', record.seq, now, event_type, kind) .. text)
        redis.call('ZADD', key('webhooks-due'), 'LT', now, record.project .. ' ' .. webhook.id)
      end
    end
  end
end

return {post = post}
