-- Which hosts have failed a piece of work, and when that gets one cordoned.

local hosts = require('capacity.hosts')
local base = require('redis.base')
local batch = require('redis.batch')

local key, now = base.key, base.now

local STRIKES_TO_CORDON = 3
local CORDON_MS = 5 * 60 * 1000

local function note_failure(record, cause)
  record.failed_on = record.failed_on or {}
  record.failed_on[record.host] = {at = now, cause = cause}
end

-- For work that leaves a host without its word. The next host waits until that one must have stopped it.
local function note_silence(record)
  record.taken_from = record.taken_from or {}
  table.insert(record.taken_from, record.host)
end

local function has_failed(host, record)
  return record.failed_on and record.failed_on[host.id]
end

-- A host that has done any work since a failure is not blamed for it. Nor is more than half of the fleet cordoned,
-- since a hostile guest can fail on purpose.
local function blame(host, failure)
  local succeeded_at = tonumber(batch.get(key('host', host.id, 'succeeded-at')) or 0)
  if succeeded_at > failure.at or host.cordoned_until then
    return
  end
  host.strikes, host.struck_at = (succeeded_at <= (host.struck_at or 0) and host.strikes or 0) + 1, failure.at
  local cordoned = redis.call('ZCOUNT', 'sf:cordoned', now, '+inf')
  if host.strikes >= STRIKES_TO_CORDON and 2 * (cordoned + 1) <= redis.call('HLEN', 'sf:hosts') then
    host.strikes, host.cordoned_until, host.cordon_cause = nil, now + CORDON_MS, failure.cause
    redis.call('ZADD', 'sf:cordoned', host.cordoned_until, host.id)
  end
  hosts.save(host)
end

-- Only success elsewhere shows that a failure was the host's fault, and not the work's.
local function note_success(record)
  batch.set(key('host', record.host, 'succeeded-at'), string.format('%d', now))
  for id, failure in pairs(record.failed_on or {}) do
    if id ~= record.host and hosts.load(id) then
      blame(hosts.load(id), failure)
    end
  end
  record.failed_on, record.taken_from = nil, nil
end

local function lift(host)
  host.strikes, host.cordoned_until, host.cordon_cause = nil, nil, nil
  redis.call('ZREM', 'sf:cordoned', host.id)
end

return {
  note_failure = note_failure, note_silence = note_silence, has_failed = has_failed, note_success = note_success,
  lift = lift,
}
