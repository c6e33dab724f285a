-- Counts records by state, in the step that changes them. `fleet/stats.py` lists the keys.
--
-- A step only adds to its project's tally, which is read and written with the records. A reader first has that settled,
-- so that a counter costs one command however often it has changed since.

local base = require('redis.base')
local batch = require('redis.batch')
local constants = require('redis.constants')

local key, now = base.key, base.now

local FLEET = key('stats', 'fleet')

local tallies = {}  -- by project, and then by `HASH FIELD`

local function tally_key(project)
  return key('stats', 'project', project, 'tally')
end

local function tally_of(project)
  if not tallies[project] then
    local text = batch.get(tally_key(project))
    tallies[project] = text and cjson.decode(text) or {}
    if not text then
      batch.send('SADD', key('stats', 'unsettled'), project)
    end
  end
  return tallies[project]
end

batch.before_flush(function()
  for project, tally in pairs(tallies) do
    batch.set(tally_key(project), cjson.encode(tally))
  end
end)

local function settle(projects)
  for _, project in ipairs(projects) do
    batch.expect(tally_key(project))
  end
  for _, project in ipairs(projects) do
    local text = batch.get(tally_key(project))
    if redis.call('SREM', key('stats', 'unsettled'), project) == 1 then  -- first, since a full Redis takes it
      redis.call('SADD', key('stats', 'changed'), project)
    end
    for name, step in pairs(cjson.decode(text or '{}')) do
      local hash, field = string.match(name, '(%S+) (.+)')
      redis.call('HINCRBY', FLEET .. ':' .. hash, field, step)
      if hash ~= 'totals' then
        redis.call('HINCRBY', key('stats', 'project', project, hash), field, step)
      end
    end
    batch.set(tally_key(project), false)
  end
end

local function bound_of(took_ms)
  for bound in string.gmatch(constants.DURATION_BOUNDS_MS, '%d+') do
    if took_ms <= tonumber(bound) then
      return bound
    end
  end
  return 'inf'
end

-- `jobs/stored.py` and `records.py` have the same rules.
local function outcome_of(kind, record)
  if record.state ~= 'succeeded' then
    return record.state == 'failed' and 'no_result' or 'canceled'
  elseif kind == 'evaluation' then
    local unjudged = record.verdicts.farm_error or 0
    return unjudged == record.samples and 'not_judged'
      or unjudged > (record.known_faults or 0) and 'partly_judged' or 'ok'
  end
  local result = cjson.decode(record.result)
  return (result.reason == 'timeout' or result.reason == 'out_of_memory') and result.reason
    or result.exit_code == 0 and 'ok' or 'error'
end

-- A record remembers the state under which it is counted.
local function count_state(kind, record)
  local tally, name = tally_of(record.project), 'counts ' .. (kind == 'task' and record.kind or kind) .. ' '
  local function count(counter, step)
    local sum = (tally[counter] or 0) + (step or 1)
    tally[counter] = sum ~= 0 and sum or nil
  end
  if record.counted then
    count(name .. record.counted, -1)
  end
  count(name .. record.state)
  record.counted = record.state
  if not record.ended_at then
    return
  elseif kind == 'evaluation' or record.kind == 'job' then
    count(name .. 'outcome ' .. outcome_of(kind, record))
  elseif kind == 'sandbox' then
    count('totals end sandbox ' .. record.end_reason)
  elseif kind == 'operation' then
    count('totals outcome ' .. record.kind .. ' ' .. record.state)
  end
  if kind == 'operation' and record.state == 'succeeded' then
    local took_ms = math.max(0, now - record.created_at)
    local bound = bound_of(took_ms)
    count('totals took ' .. record.kind .. ' ' .. bound)
    count('totals sum ' .. record.kind .. ' ms', took_ms)
    if record.kind == 'sandbox.create' then
      count('window ' .. bound)
    end
  end
end

return {tally_key = tally_key, settle = settle, count_state = count_state}
