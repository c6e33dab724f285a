-- Numbers each change of a record, logs it, and wakes those who wait for it.

local base = require('redis.base')
local batch = require('redis.batch')
local constants = require('redis.constants')

local key = base.key

local EVENTS_KEPT = '10000'
local OPERATION_LOG_KEPT_S = 3600

local news = {}  -- by project, and then by record

local function counter_key(project)
  return key('project', project, 'seq')
end

local function latest_seq(project)
  return tonumber(batch.get(counter_key(project)) or 0)
end

local function next_seq(project)
  local seq = latest_seq(project) + 1
  batch.set(counter_key(project), string.format('%d', seq))
  return seq
end

-- Nobody can be waiting for a new record, so one is named only if nothing else tells its project's streams.
batch.before_flush(function()
  for project, messages in pairs(news) do
    for _, message in pairs(next(messages.changed) and messages.changed or {messages.new}) do
      batch.send('PUBLISH', constants.CHANGES_CHANNEL, project .. ' ' .. message)
    end
  end
end)

-- An operation keeps what `operations/events.py` needs to tell its earlier versions again. Release 0.1 kept them whole
-- in a list instead, and its APIs wait there for the end of any operation that it has written to.
local function note_version(operation, earlier_seq)
  if earlier_seq and not string.find(operation.versions or '', string.format(';%d ', earlier_seq), 1, true) then
    operation.has_log = true
  end
  if not operation.ended_at then
    local version = string.format(';%d %d %d ', operation.seq, #operation.phases, operation.attempt)
    operation.versions = (operation.versions or '') .. version .. (operation.host or '')
  end
end

-- Logs a record as it now stands, and returns its text.
local function publish(kind, record)
  local project, earlier_seq = record.project, record.seq ~= 0 and record.seq
  record.seq = next_seq(project)
  if kind == 'operation' then
    note_version(record, earlier_seq)
  end
  local text, message = cjson.encode(record), record.id .. ' ' .. record.state
  local events = key('project', project, 'events')
  batch.send('XADD', events, 'MAXLEN', '~', EVENTS_KEPT, string.format('%d-0', record.seq), kind, text)
  if record.has_log then
    batch.send('RPUSH', key('operation-log', record.id), text)
    batch.send('EXPIRE', key('operation-log', record.id), OPERATION_LOG_KEPT_S)
  end
  news[project] = news[project] or {changed = {}}
  if earlier_seq then
    news[project].changed[record.id] = message
  else
    news[project].new = message
  end
  return text
end

return {counter_key = counter_key, latest_seq = latest_seq, next_seq = next_seq, publish = publish}
