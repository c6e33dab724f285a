-- Snapshots, and the saved states that sandboxes start from.

local base = require('redis.base')
local batch = require('redis.batch')
local records = require('redis.records')
local saved_users = require('storage.saved_users')

local key, refuse = base.key, base.refuse

local function as_source(saved, disk_only)
  local source = cjson.decode(cjson.encode(saved))
  source.memory = saved.memory and not disk_only
  return source
end

local function find_snapshot(project, id_or_name)
  local named = redis.call('HGET', key('project', project, 'snapshot-names'), id_or_name)
  return records.load_owned('snapshot', {project = project, id = named or id_or_name})
end

local function ready_snapshot(project, id_or_name)
  local snapshot, refusal = find_snapshot(project, id_or_name)
  if snapshot and not snapshot.saved then
    return nil, refuse('not_finished', 'the snapshot is still being taken', {operation_id = snapshot.operation_id})
  end
  return snapshot, refusal
end

local function save_snapshot(snapshot)
  records.put('snapshot', snapshot)
end

local function forget_snapshot(snapshot)
  saved_users.release(snapshot, 'saved')
  batch.set(key('snapshot', snapshot.id), false)
  redis.call('ZREM', key('project', snapshot.project, 'snapshot', 'all'), snapshot.id)
  if snapshot.name then
    redis.call('HDEL', key('project', snapshot.project, 'snapshot-names'), snapshot.name)
  end
end

return {
  as_source = as_source, find_snapshot = find_snapshot, ready_snapshot = ready_snapshot, save_snapshot = save_snapshot,
  forget_snapshot = forget_snapshot,
}
