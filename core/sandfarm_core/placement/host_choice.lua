-- Which host gets a sandbox or a task. It reads a few hosts that the indexes of `capacity/hosts.lua` propose, and
-- more only while none of those has room.

local cordons = require('capacity.cordons')
local fit = require('capacity.fit')
local hosts = require('capacity.hosts')
local kinds = require('capacity.kinds')
local base = require('redis.base')

local key, refuse = base.key, base.refuse

local SHORTLIST = 3
-- How much fuller than the emptiest host one may be, and still be preferred.
local WARM_MARGIN, CACHED_MARGIN = 0.5, 0.25

local function is_last_resort(host, record)
  return cordons.has_failed(host, record) or hosts.spare_disk_of(host) < record.shape.disk_mib
end

local function emptiest_host(record, fits, room_index)
  local memory_mib, fallback, fallbacks = hosts.rounded(record.shape.memory_mib), nil, {}
  local function among(ids)
    for _, id in ipairs(ids) do
      local host = hosts.load(id)
      if host and not fallbacks[host] and fits(host) then
        if not is_last_resort(host, record) then
          return host
        end
        fallback = fallback and not cordons.has_failed(fallback, record) and fallback or host
        fallbacks[host], fallbacks[#fallbacks + 1] = true, host
        if #fallbacks == SHORTLIST then
          return fallback
        end
      end
    end
  end
  return among(redis.call('ZRANGE', 'sf:hosts-by-load', 0, SHORTLIST - 1))
    or among(redis.call('ZREVRANGEBYSCORE', room_index, '+inf', memory_mib, 'LIMIT', 0, 2 * SHORTLIST))
    or among(redis.call('ZREVRANGEBYSCORE', room_index, '+inf', memory_mib, 'LIMIT', 2 * SHORTLIST, -1))
    or fallback
end

local function take_warm_machine(pools, host)
  local left = tonumber(redis.call('ZADD', pools, 'XX', 'INCR', -1, host.id))
  if left and left <= 0 then
    redis.call('ZREM', pools, host.id)
  end
  return left ~= nil
end

-- Returns a host, on which the caller must then place the record, and whether it has a warm machine for it.
-- `accepts(host, is_warm)` has the rules of the record's kind, and `room_index` lists the hosts with room for it.
local function choose(record, room_index, accepts)
  local function fits(host, is_warm)
    return fit.has_room(host, record) and hosts.takes_work(host) and fit.could_ever_hold(host, record)
      and accepts(host, is_warm)
  end
  local maker = record.source and hosts.load(record.source.host)  -- It has a copy of the saved state.
  if record.source and record.source.is_local then
    return maker and fits(maker) and maker or nil
  elseif maker and fits(maker) and not is_last_resort(maker, record) then
    return maker
  end

  local emptiest = emptiest_host(record, fits, room_index)
  local function preferred(ids, margin, is_warm)
    for _, id in ipairs(ids) do
      local host = hosts.load(id)
      if host and fits(host, is_warm) and (not emptiest or hosts.load_of(host) <= hosts.load_of(emptiest) + margin
          and (is_last_resort(emptiest, record) and not cordons.has_failed(host, record)
            or not is_last_resort(host, record))) then
        return host
      end
    end
  end

  local keeper = record.volume_host and preferred({record.volume_host}, WARM_MARGIN)
  if keeper then
    return keeper
  end

  local shape, release = record.shape, record.template.release
  if not (record.source or record.mounts) then
    local pools = key('warm', release, shape.cpus, shape.memory_mib, shape.disk_mib)
    if emptiest and take_warm_machine(pools, emptiest) then
      return emptiest, true
    end
    local warm = preferred(redis.call('ZREVRANGE', pools, 0, SHORTLIST - 1), WARM_MARGIN, true)
    if warm then
      return warm, take_warm_machine(pools, warm)
    end
  end
  local holders = key('cached', release)
  return emptiest and redis.call('SISMEMBER', holders, emptiest.id) == 0
    and preferred(redis.call('SRANDMEMBER', holders, SHORTLIST), CACHED_MARGIN) or emptiest
end

local function for_sandbox(sandbox)
  return choose(sandbox, 'sf:hosts-by-room', function(host, is_warm)
    return (is_warm or hosts.takes_cold_start(host)) and not cordons.has_failed(host, sandbox)
  end)
end

-- `any` is a test like `hosts.any`, which is the default.
local function refuse_if_none_fits(record, any)
  any = any or hosts.any
  local stranded = kinds.why_not_wait(record, any)
  if stranded then
    return refuse('incompatible_snapshot', stranded)
  end
  -- A fleet without hosts may be scaling up from nothing, so work waits for it.
  if any(function(host) return fit.could_ever_hold(host, record) end) or redis.call('EXISTS', 'sf:hosts') == 0 then
    return nil
  elseif any(function(host) return fit.could_hold_disk(host, record) end) then
    return refuse('incompatible_snapshot', kinds.explain(record, 'no host of its kind can take it'))
  end
  local isolation = record.source and record.source.isolation or record.bound_to
    or fit.needs_microvm(record) and 'microvm'
  local is_default = isolation and not (record.isolation or record.source or record.bound_to)
  local of_template = record.template and record.template.needs_microvm
    and string.format(" (the template '%s' runs only in a microVM)", record.template.name)
  return refuse('no_host_fits', string.format(
    'no host of this farm can run a sandbox with cpus=%d, memory_mib=%d, disk_mib=%d%s',
    record.shape.cpus, record.shape.memory_mib, record.shape.disk_mib, isolation and ', isolation=' .. isolation or '')
    .. (of_template or is_default and ' (the default here; see SANDFARM_DEFAULT_ISOLATION)' or '')
    .. (record.bound_to and ' (that in which its volumes were written)' or ''))
end

return {choose = choose, for_sandbox = for_sandbox, refuse_if_none_fits = refuse_if_none_fits}
