-- The steps of a task's life that several actions share.

local hosts = require('capacity.hosts')
local queues = require('capacity.queues')
local base = require('redis.base')
local records = require('redis.records')
local mounts = require('volumes.mounts')

local key = base.key

local BUILD = 'template.build'

-- A task, if the placement that the caller names still stands. A failover can take an epoch back, so two attempts
-- may share one, but not the time of their claim.
local function load_placed(request)
  local task = records.load('task', request.id)
  if task and task.state == 'running' and task.epoch == request.epoch
      and (not request.started_at or task.started_at == request.started_at) then
    return task
  end
end

local function folder_of(span)
  return string.match(span.key, '(.+)/')
end

local function enqueue(task)
  if task.mounts then
    mounts.enqueue_in_turn(task)
  else
    queues.enqueue_task(task)
  end
end

local function dequeue(task)
  queues.dequeue(task, 'tasks', 'task-projects')
end

-- Adds a task's share to its host's and its project's counts, or with -1 takes it away.
local function count_on_host(task, host, sign)
  local cpus, memory_mib = sign * task.shape.cpus, sign * task.shape.memory_mib
  host.reserved_cpus, host.batch_cpus = host.reserved_cpus + cpus, host.batch_cpus + cpus
  host.reserved_memory_mib = host.reserved_memory_mib + memory_mib
  host.batch_memory_mib = host.batch_memory_mib + memory_mib
  hosts.save(host)
  if redis.call('HINCRBY', key('tasks-running'), task.project, sign) == 0 then
    redis.call('HDEL', key('tasks-running'), task.project)
  end
end

local function release(task)
  count_on_host(task, hosts.load(task.host), -1)
  redis.call('HDEL', key('host', task.host, 'tasks'), task.id)
  redis.call('ZREM', key('tasks-due'), task.id)
end

-- Tells a shard's evaluation how many of its samples are judged and, once it has ended, with which verdicts.
local function report_shard(shard, judged, verdicts)
  local evaluation = records.load('evaluation', shard.evaluation_id)
  evaluation.judged, shard.judged = evaluation.judged + judged - (shard.judged or 0), judged
  for verdict, count in pairs(verdicts or {}) do
    evaluation.verdicts[verdict] = (evaluation.verdicts[verdict] or 0) + count
  end
  if shard.result then
    evaluation.known_faults = (evaluation.known_faults or 0) + cjson.decode(shard.result).known_faults
  end
  evaluation.open_shards = evaluation.open_shards - (verdicts and 1 or 0)
  if evaluation.open_shards == 0 then
    records.move('evaluation', evaluation, evaluation.is_canceled and 'canceled' or 'succeeded')
  elseif evaluation.state == 'queued' then
    records.move('evaluation', evaluation, 'running')
  else
    records.save('evaluation', evaluation)
  end
end

-- Only for a task that cannot be a build. `ending.lua` ends any.
local function close(task, state, failure, verdicts)
  if task.state == 'running' then
    release(task)
  else
    dequeue(task)
  end
  redis.call('ZREM', key('task-deadlines'), task.id)
  task.error = failure
  if task.mounts then
    mounts.leave(task)
  end
  if task.evaluation_id then
    report_shard(task, task.samples, verdicts or {farm_error = task.samples})
  end
  records.move('task', task, state)
end

return {
  BUILD = BUILD, load_placed = load_placed, folder_of = folder_of, enqueue = enqueue, dequeue = dequeue,
  count_on_host = count_on_host, release = release, report_shard = report_shard, close = close,
}
