-- The actions of `store.py`.

local base = require('redis.base')
local batch = require('redis.batch')
local constants = require('redis.constants')
local limits = require('redis.limits')
local saved_users = require('storage.saved_users')
local registry = require('volumes.registry')

local key, now, refuse = base.key, base.now, base.refuse
local actions = {}

function actions.create(request)
  local volume = request.volume
  local refusal = registry.find(volume.project, volume.name)
    and refuse('already_exists', "name: there is a volume '" .. volume.name .. "' already")
    or limits.refuse_over_quota(volume.project, 'volumes', 1) or limits.refuse_if_redis_is_full()
  if refusal then
    return refusal
  end
  volume.version, volume.created_at, volume.users = constants.VERSION, now, 0
  registry.insert(volume)
  return volume
end

function actions.get(request)
  local volume, refusal = registry.find(request.project, request.id)
  return volume or refusal
end

function actions.delete(request)
  local volume, refusal = registry.find(request.project, request.id)
  if refusal then
    return refusal
  elseif volume.users > 0 then
    local message = string.format("volume '%s' is in use by %d sandboxes or jobs that have not ended%s", volume.name,
      volume.users, volume.writer and ', of which ' .. volume.writer .. ' writes to it' or '')
    return refuse('volume_in_use', message, {writer = volume.writer, users = volume.users})
  end
  saved_users.release(volume, 'saved')
  batch.set(key('volume', volume.id), false)
  redis.call('ZREM', key('project', volume.project, 'volume', 'all'), volume.id)
  redis.call('HDEL', key('project', volume.project, 'volume-names'), volume.name)
end

return actions
