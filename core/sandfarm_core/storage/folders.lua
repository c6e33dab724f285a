-- Whose the folders of the object store are, and which keep which. `tenants/ledger.py` and `holds.py` list the keys.

local base = require('redis.base')
local batch = require('redis.batch')

local key = base.key

local function charge(project, folder, bytes)
  local earlier = tonumber(string.match(redis.call('HGET', key('stored'), folder) or ' 0', ' (.+)'))
  bytes = math.max(bytes, -earlier)
  if earlier + bytes == 0 then
    redis.call('HDEL', key('stored'), folder)
  else
    redis.call('HSET', key('stored'), folder, string.format('%s %d', project, earlier + bytes))
  end
  batch.add(key('project', project, 'usage'), 'stored_bytes', bytes)
end

-- The key that lists the packs of a pack's space, or nil for any other folder.
local function packs_beside(folder)
  local space = string.match(folder, '^packs/([^/]+)/')
  return space and key('packs', space)
end

local function is_held(folder)
  return redis.call('HEXISTS', key('holders'), folder) == 1
end

local function is_owned(folder)
  local saved_id = string.match(folder, '^saved/(.+)')
  if saved_id then
    return redis.call('HEXISTS', key('saved-users'), saved_id) == 1
  end
  return is_held(folder) or redis.call('ZSCORE', key('build-objects'), folder) and true
end

local function hold(folder, needed)
  if redis.call('SADD', key('holds', folder), needed) == 1 then
    redis.call('HINCRBY', key('holders'), needed, 1)
  end
end

local release

-- Hands a folder to the workers for removal, with all that only it needed. Its project has the room back at once.
local function discard(folder)
  local project, bytes = string.match(redis.call('HGET', key('stored'), folder) or '', '(%S+) (.+)')
  if project then
    charge(project, folder, -tonumber(bytes))
  end
  redis.call('SADD', key('garbage'), folder)
  if packs_beside(folder) then
    return redis.call('ZREM', packs_beside(folder), folder)
  end
  for _, held in ipairs(redis.call('SMEMBERS', key('holds', folder))) do
    release(folder, held)
  end
end

function release(folder, held)
  redis.call('SREM', key('holds', folder), held)
  if redis.call('HINCRBY', key('holders'), held, -1) <= 0 then
    redis.call('HDEL', key('holders'), held)
    if not is_owned(held) then
      discard(held)
    end
  end
end

return {
  charge = charge, packs_beside = packs_beside, is_held = is_held, is_owned = is_owned, discard = discard,
  hold = hold, release = release,
}
