-- Reading and writing records. Every write passes through `save`, so no action can forget to count or to publish.

local base = require('redis.base')
local call = require('redis.call')
local constants = require('redis.constants')
local counters = require('redis.counters')
local outboxes = require('redis.outboxes')
local project_usage = require('redis.usage')

local key, now, refuse = base.key, base.now, base.refuse

local EVENTS_KEPT = '10000'

local function load(kind, id)
  local text = redis.call('GET', key(kind, id))
  return text and cjson.decode(text)
end

local function load_owned(kind, request, noun)
  local record = load(kind, request.id)
  if record and record.project == request.project and not record.evaluation_id then
    return record
  end
  return nil, refuse('not_found', 'there is no ' .. (noun or kind) .. " '" .. request.id .. "'")
end

-- Logs a record as it now stands, and returns its text.
local function publish(kind, record)
  record.seq = redis.call('INCR', key('project', record.project, 'seq'))
  local text = cjson.encode(record)
  local events = key('project', record.project, 'events')
  redis.call('XADD', events, 'MAXLEN', '~', EVENTS_KEPT, record.seq .. '-0', kind, text)
  redis.call('PUBLISH', constants.CHANGES_CHANNEL, record.project .. ' ' .. record.id .. ' ' .. record.state)
  return text
end

local function save(kind, record)
  if kind == 'sandbox' or kind == 'task' then
    project_usage.recount(kind, record)
  end
  local is_shown_paused = record.state == 'running' and (record.is_held or record.has_lost_writes) or nil
  local looks_different = record.counted ~= record.state or record.is_shown_paused ~= is_shown_paused
  record.is_shown_paused = is_shown_paused
  if record.counted ~= record.state then
    if not record.counted and (kind == 'operation' or kind == 'task') then
      record.traceparent = call.traceparent()
    end
    counters.count_state(kind, record)
  end
  local text = record.evaluation_id and cjson.encode(record) or publish(kind, record)
  redis.call('SET', key(kind, record.id), text)
  if looks_different and not record.evaluation_id then
    outboxes.post(kind, record, text)
  end
  if kind == 'operation' then
    redis.call('RPUSH', key('operation-log', record.id), text)
    redis.call('ZADD', key('project', record.project, kind, 'changed'), record.seq, record.id)
  end
end

local function insert(kind, record)
  record.version, record.created_at = constants.VERSION, now
  save(kind, record)
  redis.call('ZADD', key('project', record.project, kind, 'all'), record.seq, record.id)
  redis.call('ZADD', key('project', record.project, kind, 'open'), record.seq, record.id)
end

-- MOVES is a string of `,KIND FROM TO,`, since a table would be built anew for each action.
local function move(kind, record, state)
  if not string.find(constants.MOVES, ',' .. kind .. ' ' .. record.state .. ' ' .. state .. ',', 1, true) then
    error('BUG: ' .. record.id .. ' cannot go from ' .. record.state .. ' to ' .. state)
  end
  record.state = state
  if not string.find(constants.MOVES, ',' .. kind .. ' ' .. state .. ' ', 1, true) then
    record.ended_at = now
  end
  if record.ended_at and not record.evaluation_id then
    redis.call('ZREM', key('project', record.project, kind, 'open'), record.id)
    redis.call('ZADD', key('ended'), now, kind .. ':' .. record.id)
  end
  save(kind, record)
end

-- Records that have ended cannot be canceled, but asking twice is no error.
local function refuse_if_over(record, noun)
  return record.ended_at and record.state ~= 'canceled'
    and refuse('not_cancelable', 'the ' .. noun .. ' has already ' .. record.state)
end

return {
  load = load, load_owned = load_owned, publish = publish, save = save, insert = insert, move = move,
  refuse_if_over = refuse_if_over,
}
