-- Reading and writing records. Every write passes through `save`, so no action can forget to count or to publish.

local base = require('redis.base')
local batch = require('redis.batch')
local call = require('redis.call')
local constants = require('redis.constants')
local counters = require('redis.counters')
local event_log = require('redis.event_log')
local outboxes = require('redis.outboxes')
local project_usage = require('redis.usage')

local key, now, refuse = base.key, base.now, base.refuse

local expected_project

-- Has what a save needs of a project read along with the next record.
local function expect_project(project)
  if project ~= expected_project then
    expected_project = project
    batch.expect(event_log.counter_key(project))
    batch.expect(counters.tally_key(project))
    batch.expect(outboxes.absence_key(project))
  end
end

local function load(kind, id)
  local text = batch.get(key(kind, id))
  return text and cjson.decode(text)
end

local function load_owned(kind, request, noun)
  expect_project(request.project)
  local record = load(kind, request.id)
  if record and record.project == request.project and not record.evaluation_id then
    return record
  end
  return nil, refuse('not_found', 'there is no ' .. (noun or kind) .. " '" .. request.id .. "'")
end

-- For a change that is no event, or a kind of record that has none.
local function put(kind, record)
  batch.set(key(kind, record.id), cjson.encode(record))
end

local function save(kind, record)
  expect_project(record.project)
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
  if record.evaluation_id then
    return put(kind, record)
  end
  local text = event_log.publish(kind, record)
  batch.set(key(kind, record.id), text)
  if looks_different then
    outboxes.post(kind, record, text)
  end
  if kind == 'operation' then
    batch.rank(key('project', record.project, kind, 'changed'), record.id, record.seq)
  end
end

local function insert(kind, record)
  record.version, record.created_at = constants.VERSION, now
  save(kind, record)
  batch.rank(key('project', record.project, kind, 'all'), record.id, record.seq)
  batch.rank(key('project', record.project, kind, 'open'), record.id, record.seq)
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
    batch.rank(key('project', record.project, kind, 'open'), record.id, false)
    batch.rank(key('ended'), kind .. ':' .. record.id, now)
  end
  save(kind, record)
end

-- Records that have ended cannot be canceled, but asking twice is no error.
local function refuse_if_over(record, noun)
  return record.ended_at and record.state ~= 'canceled'
    and refuse('not_cancelable', 'the ' .. noun .. ' has already ' .. record.state)
end

return {
  expect_project = expect_project, load = load, load_owned = load_owned, put = put, save = save, insert = insert,
  move = move, refuse_if_over = refuse_if_over,
}
