-- The action of `hosts.py` that gives a host up. It is a script of its own, since it needs much that heartbeats do not.

local cordons = require('capacity.cordons')
local hosts = require('capacity.hosts')
local base = require('redis.base')
local batch = require('redis.batch')
local records = require('redis.records')
local lifecycle = require('sandboxes.lifecycle')
local task_ending = require('tasks.ending')

local key, now = base.key, base.now
local actions = {}

local function take_sandbox(id, message)
  local sandbox = records.load('sandbox', id)
  cordons.note_silence(sandbox)
  local settle = sandbox.state == 'starting' and lifecycle.fail_start or lifecycle.give_up
  settle(sandbox, 'host_lost', message)
end

local function take_task(id, message)
  task_ending.take_from_silent_host(records.load('task', id), message)
end

function actions.remove_host(request)
  local host = hosts.load(request.id)
  local is_starting = request.silent_ms > 0 and redis.call('EXISTS', key('host', request.id, 'starting')) == 1
  if not host or now - host.seen_at < request.silent_ms or is_starting then
    return nil
  end
  base.write_even_if_full()
  local is_empty = true
  for _, id in ipairs(redis.call('SMEMBERS', key('host', host.id, 'sandboxes'))) do
    is_empty = batch.attempt(take_sandbox, id, request.message) and is_empty
  end
  for _, id in ipairs(redis.call('HKEYS', key('host', host.id, 'tasks'))) do
    is_empty = batch.attempt(take_task, id, request.message) and is_empty
  end
  if is_empty then
    hosts.forget(host.id)
  end
  return true
end

return actions
