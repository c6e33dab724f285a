-- Puts a backup's volumes, sandboxes and snapshots on a farm that lacks them. Repeating an action changes nothing.

local base = require('redis.base')
local event_log = require('redis.event_log')
local records = require('redis.records')
local saved_states = require('sandboxes.saved_states')
local timers = require('sandboxes.timers')
local folders = require('storage.folders')
local saved_users = require('storage.saved_users')
local mounts = require('volumes.mounts')
local volume_registry = require('volumes.registry')

local key = base.key
local actions = {}

function actions.restore_holds(request)
  for _, needed in ipairs(request.needs) do
    local space = string.match(needed, '^packs/([^/]+)/')
    if space and not folders.is_held(needed) then
      redis.call('ZADD', folders.packs_beside(needed), base.now, needed)
      if space ~= request.shared then
        folders.charge(space, needed, request.sizes[needed])
      end
    end
    folders.hold(request.folder, needed)
  end
end

function actions.restore_volume(request)
  local volume = cjson.decode(request.record)
  if not records.load('volume', volume.id) then
    volume.saved = volume.saved and saved_users.hold(volume.saved)
    volume_registry.insert(volume)
  end
end

function actions.restore_sandbox(request)
  local sandbox = cjson.decode(request.record)
  if not records.load('sandbox', sandbox.id) then
    local created_at = sandbox.created_at
    saved_users.hold(sandbox.saved)
    if sandbox.mounts then
      mounts.join(sandbox)
      mounts.lock(sandbox)
    end
    -- The time in the backup does not count, or an old one's sandboxes would expire as they arrive.
    timers.set_expiry(sandbox, math.max(0, sandbox.expires_at - request.taken_at) / 1000)
    records.insert('sandbox', sandbox)
    sandbox.created_at = created_at
    records.save('sandbox', sandbox)
  end
end

function actions.restore_snapshot(request)
  local snapshot = cjson.decode(request.record)
  if not records.load('snapshot', snapshot.id) then
    saved_users.hold(snapshot.saved)
    saved_states.save_snapshot(snapshot)
    local position = event_log.next_seq(snapshot.project)
    redis.call('ZADD', key('project', snapshot.project, 'snapshot', 'all'), position, snapshot.id)
    if snapshot.name then
      redis.call('HSET', key('project', snapshot.project, 'snapshot-names'), snapshot.name, snapshot.id)
    end
  end
end

return actions
