-- Says when saved memory lacks a host of its kind while its disk would start on another, and what to do then.

local fit = require('capacity.fit')
local hosts = require('capacity.hosts')

local function explain(record, state)
  return string.format('its memory was saved with another CPU, host kernel or Firecracker version than the hosts that '
    .. 'take work have, and %s. from_disk starts it from its disk, with its files and without its processes. Or an '
    .. 'operator can bring back a host of the kind %s; see `sandfarm host kinds`', state, record.source.host_kind)
end

local function is_stranded(record, any, counts)
  return record.source and record.source.memory
    and not any(function(host) return host.kind == record.source.host_kind and counts(host) end)
    and any(function(host) return hosts.takes_work(host) and fit.could_hold_disk(host, record) end)
end

-- A host that is silent, cordoned or closing comes back or goes by itself, so work waits for it. A drain lasts.
local function why_not_wait(record, any)
  return is_stranded(record, any, function(host) return host.is_closing or not host.is_draining end)
    and explain(record, 'every host of its kind is gone or drained')
end

local function why_waited_in_vain(record)
  return is_stranded(record, hosts.any, hosts.takes_work)
    and explain(record, 'no host of its kind took work within the queue timeout')
end

return {explain = explain, why_not_wait = why_not_wait, why_waited_in_vain = why_waited_in_vain}
