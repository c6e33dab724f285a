-- Counts records by state, in the step that changes them. `fleet/stats.py` lists the keys.
-- Steps are strings, which Redis need not format.

local base = require('redis.base')
local constants = require('redis.constants')

local key, now = base.key, base.now

local FLEET = key('stats', 'fleet')

local marked_as_changed = {}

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
  local project = key('stats', 'project', record.project)
  local name = (kind == 'task' and record.kind or kind) .. ' '
  local took_ms = kind == 'operation' and record.state == 'succeeded' and math.max(0, now - record.created_at)
  local bound = took_ms and bound_of(took_ms)
  local outcome = record.ended_at and (kind == 'evaluation' or record.kind == 'job') and outcome_of(kind, record)
  for _, scope in ipairs({FLEET, project}) do
    if record.counted then
      redis.call('HINCRBY', scope .. ':counts', name .. record.counted, '-1')
    end
    redis.call('HINCRBY', scope .. ':counts', name .. record.state, '1')
    if outcome then
      redis.call('HINCRBY', scope .. ':counts', name .. 'outcome ' .. outcome, '1')
    end
    if took_ms and record.kind == 'sandbox.create' then
      redis.call('HINCRBY', scope .. ':window', bound, '1')
    end
  end
  record.counted = record.state
  if not marked_as_changed[record.project] then
    marked_as_changed[record.project] = redis.call('SADD', key('stats', 'changed'), record.project)
  end
  if took_ms then
    redis.call('HINCRBY', FLEET .. ':totals', 'took ' .. record.kind .. ' ' .. bound, '1')
    redis.call('HINCRBY', FLEET .. ':totals', 'sum ' .. record.kind .. ' ms', took_ms)
  end
  if kind == 'operation' and record.ended_at then
    redis.call('HINCRBY', FLEET .. ':totals', 'outcome ' .. record.kind .. ' ' .. record.state, '1')
  elseif kind == 'sandbox' and record.state == 'ended' then
    redis.call('HINCRBY', FLEET .. ':totals', 'end sandbox ' .. record.end_reason, '1')
  end
end

return {count_state = count_state}
