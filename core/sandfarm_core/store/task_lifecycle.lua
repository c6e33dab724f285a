-- The steps of a task's life that several actions share.

local MAX_FAULTS = 3

local function folder_of(span)
  return string.match(span.key, '(.+)/')
end

local function enqueue_task(task)
  redis.call('ZADD', key('project', task.project, 'tasks'), task.position - task.priority * 1e13, task.id)
  redis.call('ZADD', key('task-projects'), 'NX', 0, task.project)
end

local function dequeue_task(task)
  dequeue(task, 'tasks', 'task-projects')
end

-- Adds a task's share to its host's and its project's counts, or with -1 takes it away.
local function count_task(task, host, sign)
  local cpus, memory_mib = sign * task.shape.cpus, sign * task.shape.memory_mib
  host.reserved_cpus, host.batch_cpus = host.reserved_cpus + cpus, host.batch_cpus + cpus
  host.reserved_memory_mib, host.batch_memory_mib = host.reserved_memory_mib + memory_mib, host.batch_memory_mib + memory_mib
  save_host(host)
  if redis.call('HINCRBY', key('tasks-running'), task.project, sign) == 0 then
    redis.call('HDEL', key('tasks-running'), task.project)
  end
end

local function release_task(task)
  count_task(task, load_host(task.host), -1)
  redis.call('HDEL', key('host', task.host, 'tasks'), task.id)
  redis.call('ZREM', key('tasks-due'), task.id)
end

-- Tells a shard's evaluation how many of its samples are judged and, once it has ended, with which verdicts.
local function report_shard(shard, judged, verdicts)
  local evaluation = load('evaluation', shard.evaluation_id)
  evaluation.judged, shard.judged = evaluation.judged + judged - (shard.judged or 0), judged
  for verdict, count in pairs(verdicts or {}) do
    evaluation.verdicts[verdict] = (evaluation.verdicts[verdict] or 0) + count
  end
  evaluation.open_shards = evaluation.open_shards - (verdicts and 1 or 0)
  if evaluation.open_shards == 0 then
    move('evaluation', evaluation, evaluation.is_canceled and 'canceled' or 'succeeded')
  elseif evaluation.state == 'queued' then
    move('evaluation', evaluation, 'running')
  else
    save('evaluation', evaluation)
  end
end

local function end_task(task, state, failure, verdicts)
  if task.state == 'running' then
    release_task(task)
  else
    dequeue_task(task)
  end
  redis.call('ZREM', key('task-deadlines'), task.id)
  task.error = failure
  if task.evaluation_id then
    report_shard(task, task.samples, verdicts or {farm_error = task.samples})
  end
  move('task', task, state)
  announce_room()
end

-- An attempt that never began, or that its worker hands back, is not held against the task.
local function retry_task(task, cause, is_handed_back)
  task.faults = task.faults + ((task.started_at and not is_handed_back) and 1 or 0)
  if task.faults >= MAX_FAULTS then
    local message = 'the farm failed to run it ' .. MAX_FAULTS .. ' times, the last because ' .. cause
    return end_task(task, 'failed', {code = 'farm_error', message = message})
  end
  release_task(task)
  if task.evaluation_id then
    report_shard(task, 0)
  end
  task.host, task.started_at = nil, nil
  move('task', task, 'queued')
  enqueue_task(task)
  announce_room()
end
