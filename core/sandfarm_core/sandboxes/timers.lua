-- When a sandbox counts as idle, and when it expires.

local base = require('redis.base')

local key, now = base.key, base.now

local RENEWAL_SLACK = 0.02  -- of a lifetime, within which further calls need not write the record

local function restart_idle(sandbox, least_s)
  if sandbox.idle then
    local timeout_s = math.max(sandbox.idle.timeout_s, least_s or 0)
    redis.call('ZADD', key('idle'), now + math.ceil(timeout_s * 1000), sandbox.id)
  end
end

local function set_expiry(sandbox, after_s)
  sandbox.expires_at, sandbox.expiry_tried, sandbox.failed_rests = now + math.ceil(after_s * 1000), nil, nil
  redis.call('ZADD', key('deadlines'), sandbox.expires_at, sandbox.id)
end

-- An idle policy that would come too late for a sandbox without a stated lifetime still gets its turn.
local function lifetime_of(sandbox)
  local idle_s = sandbox.is_open_ended and sandbox.idle and sandbox.idle.timeout_s or 0
  return sandbox.lifetime_s + (idle_s >= sandbox.lifetime_s and idle_s or 0)
end

local function start_lifetime(sandbox)
  set_expiry(sandbox, lifetime_of(sandbox) + (sandbox.is_open_ended and RENEWAL_SLACK * sandbox.lifetime_s or 0))
end

-- Counts as use of a sandbox. Returns whether that changed its record.
local function renew(sandbox)
  local is_ticking = sandbox.is_open_ended and sandbox.expires_at
    and not (sandbox.clock_stopped_at or sandbox.end_reason)
  if is_ticking and sandbox.state ~= 'suspended' and sandbox.expires_at < now + lifetime_of(sandbox) * 1000 then
    start_lifetime(sandbox)
    sandbox.unattended_since = nil
    return true
  end
end

-- From the first such call until it runs again, a sandbox is kept for the retention time, whatever its lifetime.
local function stop_clock(sandbox, retention_s)
  sandbox.clock_stopped_at = sandbox.clock_stopped_at or now
  set_expiry(sandbox, retention_s - (now - sandbox.clock_stopped_at) / 1000)
end

return {
  restart_idle = restart_idle, set_expiry = set_expiry, lifetime_of = lifetime_of, start_lifetime = start_lifetime,
  renew = renew, stop_clock = stop_clock,
}
