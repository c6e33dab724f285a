-- The actions of `projects.py`: changes to projects and their quotas.

local base = require('redis.base')
local counters = require('redis.counters')
local limits = require('redis.limits')
local outboxes = require('redis.outboxes')
local registry = require('tenants.registry')

local key, refuse = base.key, base.refuse
local actions = {}

local function quotas_key(name)
  return name and key('project', name, 'quotas') or key('default-quotas')
end

local function write_quotas(name, changes)
  for quota, limit in pairs(changes) do
    if limit == 'default' then
      redis.call('HDEL', quotas_key(name), quota)
    else
      redis.call('HSET', quotas_key(name), quota, limit == cjson.null and limits.UNLIMITED or limit)
    end
  end
end

local function limits_of(name, wanted)
  local found = {}
  for _, quota in ipairs(wanted) do
    found[quota] = limits.limit_of(name, quota) or cjson.null
  end
  return found
end

local function refuse_if_missing(name)
  return redis.call('HEXISTS', key('projects'), name) == 0
    and refuse('not_found', "there is no project '" .. name .. "'")
end

local function describe(request)
  local name = request.name
  local project = cjson.decode(redis.call('HGET', key('projects'), name))
  project.name, project.quotas, project.usage = name, limits_of(name, request.quotas), {}
  project.own = table.concat(redis.call('HKEYS', quotas_key(name)), ' ')
  for _, quota in ipairs(request.counted) do
    project.usage[quota] = limits.use_of(name, quota)
  end
  return project
end

function actions.create_project(request)
  local refusal = registry.refuse_if_retired(request.name)
  if refusal or not registry.register(request.name) then
    return refusal or refuse('already_exists', "there is a project '" .. request.name .. "' already")
  end
  write_quotas(request.name, request.changes)
  return describe(request)
end

function actions.update_project(request)
  local refusal = refuse_if_missing(request.name)
  if refusal then
    return refusal
  end
  write_quotas(request.name, request.changes)
  return describe(request)
end

function actions.update_defaults(request)
  write_quotas(nil, request.changes)
  return limits_of(nil, request.quotas)
end

function actions.headroom(request)
  local left = limits_of(request.name, request.quotas)
  for quota, limit in pairs(left) do
    left[quota] = limit == cjson.null and limit or math.max(0, limit - limits.use_of(request.name, quota))
  end
  return left
end

function actions.delete_project(request)
  local name, held = request.name, {}
  for noun, count in pairs({
    sandboxes = redis.call('ZCARD', key('project', name, 'sandbox', 'open')),
    ['jobs or builds'] = redis.call('ZCARD', key('project', name, 'task', 'open')),
    evaluations = redis.call('ZCARD', key('project', name, 'evaluation', 'open')),
    snapshots = limits.use_of(name, 'snapshots'),
    volumes = limits.use_of(name, 'volumes'),
    templates = redis.call('HLEN', key('tags', name)),
    secrets = redis.call('HLEN', key('project', name, 'secrets')),
    webhooks = redis.call('HLEN', key('project', name, 'webhooks')),
    ['registry logins'] = redis.call('HLEN', key('project', name, 'registry-logins')),
  }) do
    if count > 0 then
      table.insert(held, noun .. ' (' .. count .. ')')
    end
  end
  table.sort(held)
  local refusal = refuse_if_missing(name)
    or #held > 0 and refuse('not_empty', 'the project still has ' .. table.concat(held, ', '))
  if refusal then
    return refusal
  end
  registry.revoke_where('project', name)
  redis.call('HDEL', key('projects'), name)
  redis.call('SADD', key('retired-projects'), name)
  redis.call('DEL', quotas_key(name), key('project', name, 'events'), key('project', name, 'secret-hosts'))
  counters.settle({name})
  redis.call('DEL', key('stats', 'project', name, 'counts'), key('project', name, 'build', 'all'))
  redis.call('DEL', outboxes.absence_key(name), key('project', name, 'secret-revision'))
end

return actions
