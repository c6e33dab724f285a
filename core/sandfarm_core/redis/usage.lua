-- Counts what each project holds, in the step that changes it. `tenants/quotas.lua` checks it against the limits.

local base = require('redis.base')
local batch = require('redis.batch')

local key = base.key

-- The quotas of which a record takes one each. It is suspended from the request to suspend it until it runs again,
-- so that neither suspends at the same time nor a wake that fails can exceed the quota.
local function quotas_taken(kind, record)
  if record.ended_at then
    return ''
  elseif kind == 'task' then
    -- What waits for an import counts in its place.
    return record.state == 'queued' and 'queued_jobs' or (record.is_import and not record.is_ahead) and '' or 'shape'
  end
  return (record.state ~= 'suspended' and 'sandboxes shape ' or '')
    .. (record.state == 'queued' and 'queued_sandboxes ' or '')
    .. ((record.saved or record.pending == 'sandbox.suspend') and 'suspended' or '')
end

-- A record says what it was last charged for.
local function recount(kind, record)
  local taken, changes = quotas_taken(kind, record), {}
  if taken == (record.charged or '') then
    return
  end
  for sign, names in pairs({[-1] = record.charged, [1] = taken}) do
    for name in string.gmatch(names, '%S+') do
      changes[name] = (changes[name] or 0) + sign
    end
  end
  if changes.shape then
    changes.cpus, changes.memory_mib = changes.shape * record.shape.cpus, changes.shape * record.shape.memory_mib
    changes.shape = nil
  end
  local usage = key('project', record.project, 'usage')
  for quota, step in pairs(changes) do
    if step ~= 0 then
      batch.add(usage, quota, step)
    end
  end
  record.charged = taken ~= '' and taken or nil
end

-- Changes the size of a record that may have been charged for the old one. The caller saves it.
local function reshape(record, shape)
  if string.find(record.charged or '', 'shape') then
    for _, quota in ipairs({'cpus', 'memory_mib'}) do
      batch.add(key('project', record.project, 'usage'), quota, shape[quota] - record.shape[quota])
    end
  end
  record.shape = shape
end

return {recount = recount, reshape = reshape}
