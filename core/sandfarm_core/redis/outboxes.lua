-- Queues a change of state for the project's webhooks, in the step that makes it. `webhooks/store.py` lists the keys.

local base = require('redis.base')
local batch = require('redis.batch')

local key, now = base.key, base.now

local MAX_BYTES_PER_PROJECT = 128 * 1024 * 1024
local NOUNS = {job = 'job', ['template.build'] = 'build'}
local ABSENCE_KEPT_S = 10

local webhooks_by_project = {}

-- Most projects have none, which this string says without a command of its own.
local function absence_key(project)
  return key('project', project, 'no-webhooks')
end

local function webhooks_of(project)
  if not webhooks_by_project[project] then
    local has_none = batch.get(absence_key(project))
    local webhooks = has_none and {} or redis.call('HVALS', key('project', project, 'webhooks'))
    if not (has_none or webhooks[1]) then
      batch.send('SET', absence_key(project), '', 'EX', ABSENCE_KEPT_S)
    end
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
  local event_type = noun .. '.' .. (record.ended_at and 'ended' or record.is_shown_paused and 'paused' or record.state)
  for _, webhook in ipairs(webhooks) do
    if wants(webhook, noun, event_type) then
      -- Entries that are due together are sorted by their text, and so by the counter.
      local entry = string.format('%015d %d %s %s ', record.seq, now, event_type, kind) .. text
      local status = key('webhook', webhook.id, 'status')
      if (redis.call('HGET', status, 'bytes') or 0) + #entry > MAX_BYTES_PER_PROJECT / #webhooks then
        redis.call('HINCRBY', status, 'dropped', 1)
      else
        redis.call('HINCRBY', status, 'bytes', #entry)
        redis.call('ZADD', key('webhook', webhook.id, 'outbox'), now, entry)
        redis.call('ZADD', key('webhooks-due'), 'LT', now, record.project .. ' ' .. webhook.id)
      end
    end
  end
end

return {absence_key = absence_key, post = post}
