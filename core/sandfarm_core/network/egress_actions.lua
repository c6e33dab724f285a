-- The actions of `store.py`, which lists the keys: changes to policies and secrets.

local base = require('redis.base')
local records = require('redis.records')

local key, refuse = base.key, base.refuse
local actions = {}

function actions.set_network(request)
  local sandbox, refusal = records.load_owned('sandbox', request)
  if refusal or sandbox.end_reason or sandbox.network == request.network then
    return refusal or sandbox
  end
  sandbox.network = request.network
  records.save('sandbox', sandbox)
  if sandbox.host then
    redis.call('INCR', key('host', sandbox.host, 'policy-revision'))
  end
  return sandbox
end

-- With `replaces`, only if that is still what is stored.
function actions.put_secret(request)
  local secrets = key('project', request.project, request.table)
  local stored = redis.call('HGET', secrets, request.name)
  if request.replaces and request.replaces ~= stored then
    return nil
  elseif not stored and redis.call('HLEN', secrets) >= request.limit then
    return refuse('too_large', 'a project holds at most ' .. request.limit .. ' ' .. request.table:gsub('-', ' '))
  end
  redis.call('HSET', secrets, request.name, request.record)
  redis.call('INCR', key('project', request.project, 'secret-revision'))
  return true
end

function actions.delete_secret(request)
  return redis.call('HDEL', key('project', request.project, request.table), request.name) == 1
    and redis.call('INCR', key('project', request.project, 'secret-revision')) > 0
end

return actions
