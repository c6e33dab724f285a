-- Whether a host could hold a sandbox or a task, now or ever.

local hosts = require('capacity.hosts')
local batch = require('redis.batch')
local constants = require('redis.constants')

-- Work that states no demand gets the strongest isolation that the fleet has ever offered.
local function needs_microvm(record)
  if record.template and record.template.needs_microvm then
    return true
  elseif record.isolation or record.source or record.bound_to then
    return record.isolation == 'microvm'
  end
  return constants.DEFAULT_ISOLATION == 'microvm'
    or constants.DEFAULT_ISOLATION == 'auto' and batch.get('sf:has-microvms') ~= false
end

-- During an upgrade, a worker of the store's first version could not read its state, or would ignore a part of it.
local function is_too_old(host, record)
  local is_in_chunks = record.source and (record.source.manifest_sha256 or '') == ''
  return (host.store_version or 1) == 1
    and (is_in_chunks or record.mounts or record.former_shape or record.checkpoint_every_s)
end

-- Nor could such a worker start a template that a newer one has built, so builds stay with the old ones to the last.
local function is_too_new(host, record)
  return record.kind == 'template.build' and (host.store_version or 1) > 1
    and redis.call('EXISTS', 'sf:store-version') == 0
    and hosts.any(function(other) return (other.store_version or 1) == 1 end)
end

-- A demand for a container is also met by a microVM, never the other way round. Saved states and volumes cross
-- neither way.
local function could_hold_disk(host, record)
  return (host.isolation == 'microvm' or not needs_microvm(record))
    and (not record.source or record.source.isolation == host.isolation)
    and (not record.mounts or (record.bound_to or host.isolation) == host.isolation)
    and not is_too_old(host, record) and not is_too_new(host, record)
    and record.shape.cpus <= math.min(host.cpus, host.cpu_capacity)
    and record.shape.memory_mib <= math.min(host.memory_mib, host.memory_capacity_mib)
    and record.shape.disk_mib <= (host.disk_mib or math.huge)
end

local function could_ever_hold(host, record)
  local source = record.source
  return could_hold_disk(host, record) and not (source and source.memory and source.host_kind ~= host.kind)
end

local function has_room(host, record)
  return host.reserved_cpus + record.shape.cpus <= host.cpu_capacity
    and host.reserved_memory_mib + record.shape.memory_mib <= host.memory_capacity_mib
end

return {
  needs_microvm = needs_microvm, could_hold_disk = could_hold_disk, could_ever_hold = could_ever_hold,
  has_room = has_room, is_too_old = is_too_old,
}
