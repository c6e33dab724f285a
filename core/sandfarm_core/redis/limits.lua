-- A project's limits, and how much of each it uses. `usage.lua` counts, and `tenants/projects.py` lists the keys.

local base = require('redis.base')
local batch = require('redis.batch')

local key, refuse = base.key, base.refuse

local UNLIMITED = -1
local MIB = 1024 * 1024
local BUILT_IN_QUOTAS = {queued_sandboxes = 10000, queued_jobs = 500000, stored_mib = 1024 * 1024, volumes = 1000}
local QUEUE_QUOTAS = {queued_sandboxes = true, queued_jobs = true}
-- The rest of Redis's memory is for heartbeats, deletes and the work that has been accepted.
local MEMORY_SHARE_FOR_NEW_WORK = 0.9

local function limit_of(project, quota)
  local limit = project and batch.numbers(key('project', project, 'quotas'))[quota]
    or batch.numbers(key('default-quotas'))[quota] or BUILT_IN_QUOTAS[quota] or UNLIMITED
  return limit ~= UNLIMITED and limit or nil
end

local function use_of(project, quota)
  if quota == 'snapshots' then
    return redis.call('ZCARD', key('project', project, 'snapshot', 'all'))
  elseif quota == 'volumes' then
    return redis.call('ZCARD', key('project', project, 'volume', 'all'))
  elseif quota == 'stored_mib' then
    return math.floor(use_of(project, 'stored_bytes') / MIB)
  end
  return batch.numbers(key('project', project, 'usage'))[quota] or 0
end

local function refuse_over_quota(project, quota, wanted, used)
  local limit = limit_of(project, quota)
  used = limit and (used or use_of(project, quota))
  if limit and used + wanted > limit then
    local message = string.format(
      "the project's quota `%s` is %d, of which it uses %d, and this needs %d", quota, limit, used, wanted)
    local code = QUEUE_QUOTAS[quota] and wanted <= limit and 'queue_full' or 'quota_exceeded'
    return refuse(code, message, {quota = quota, limit = limit, used = used, wanted = wanted})
  end
end

local function refuse_if_redis_is_full()
  local info = redis.call('INFO', 'memory')
  local limit = tonumber(string.match(info, '\nmaxmemory:(%d+)') or 0)
  if limit > 0 and tonumber(string.match(info, '\nused_memory:(%d+)')) > MEMORY_SHARE_FOR_NEW_WORK * limit then
    return refuse('unavailable', "the farm's Redis is near its memory limit, so no new work is taken")
  end
end

return {
  UNLIMITED = UNLIMITED, MIB = MIB, limit_of = limit_of, use_of = use_of, refuse_over_quota = refuse_over_quota,
  refuse_if_redis_is_full = refuse_if_redis_is_full,
}
