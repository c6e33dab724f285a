-- The records of volumes. `store.py` lists the keys.

local base = require('redis.base')
local records = require('redis.records')

local key = base.key

local function find(project, id_or_name)
  local named = redis.call('HGET', key('project', project, 'volume-names'), id_or_name)
  local volume = records.load('volume', named or id_or_name)
  if volume and volume.project == project then
    return volume
  end
  return nil, base.refuse('not_found', "there is no volume '" .. id_or_name .. "'")
end

local function save(volume)
  records.put('volume', volume)
end

-- Volumes have no events, so they are ordered by a count of their own.
local function insert(volume)
  local index = key('project', volume.project, 'volume', 'all')
  redis.call('ZADD', index, (redis.call('ZRANGE', index, -1, -1, 'WITHSCORES')[2] or 0) + 1, volume.id)
  redis.call('HSET', key('project', volume.project, 'volume-names'), volume.name, volume.id)
  save(volume)
end

return {find = find, save = save, insert = insert}
