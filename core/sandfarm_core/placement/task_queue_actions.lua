-- The actions of `placement.py` that queue and place jobs, builds and shards.

local cordons = require('capacity.cordons')
local fit = require('capacity.fit')
local hosts = require('capacity.hosts')
local queues = require('capacity.queues')
local host_choice = require('placement.host_choice')
local idempotency = require('placement.idempotency')
local turns = require('placement.turns')
local base = require('redis.base')
local constants = require('redis.constants')
local event_log = require('redis.event_log')
local records = require('redis.records')
local builds = require('tasks.builds')
local task_lifecycle = require('tasks.lifecycle')
local tags = require('templates.tags')
local quotas = require('tenants.quotas')
local mounts = require('volumes.mounts')

local key, now = base.key, base.now
local actions = {}

-- A task is cheap to hold back, so a host must have been heard from more lately than for a sandbox.
local BATCH_FRESH_MS = 5000
local ROOM_INDEX = 'sf:hosts-by-task-room'

local function refuse_if_any_cannot_fit(tasks)
  for index, task in ipairs(tasks) do
    local refusal = task.mounts and mounts.bind(task) or host_choice.refuse_if_none_fits(task)
    if refusal then
      refusal.message = (#tasks > 1 and 'jobs.' .. (index - 1) .. ': ' or '') .. refusal.message
      return refusal
    end
  end
end

local function add_task(task, project, position)
  task.version, task.created_at, task.project, task.seq = constants.VERSION, now, project, 0
  task.state, task.epoch, task.faults, task.position = 'queued', 0, 0, position
  if task.mounts then
    mounts.join(task)
  end
  if not task.awaits then
    task_lifecycle.enqueue(task)
  end
  if task.deadline_s then
    redis.call('ZADD', key('task-deadlines'), now + math.ceil(task.deadline_s * 1000), task.id)
  end
end

function actions.submit_jobs(request)
  local earlier, conflict = idempotency.recall(request.project, request)
  if earlier then
    for index, id in ipairs(earlier) do
      earlier[index] = records.load('task', id)
    end
  end
  local answer = earlier or conflict or refuse_if_any_cannot_fit(request.tasks)
    or quotas.refuse_more_tasks(request.project, request.tasks)
  if answer then
    return answer
  end
  local ids, counter = {}, event_log.latest_seq(request.project)
  for index, job in ipairs(request.tasks) do
    add_task(job, request.project, counter + index)
    records.insert('task', job)
    ids[index] = job.id
    if job.awaits then
      builds.await_build(job)
    end
  end
  redis.call('SET', key('input-users', task_lifecycle.folder_of(request.tasks[1].input)), #ids)
  idempotency.remember(request.project, request, ids)
  queues.announce_room()
  return request.tasks
end

-- Builds are forgotten as tasks, so their own index is trimmed whenever it grows.
local function index_build(build)
  local index = key('project', build.project, 'build', 'all')
  for _, id in ipairs(redis.call('ZRANGE', index, 0, 9)) do
    if redis.call('EXISTS', key('task', id)) == 0 then
      redis.call('ZREM', index, id)
    end
  end
  redis.call('ZADD', index, build.seq, build.id)
end

function actions.submit_build(request)
  local build, as_import = request.task, request.as_import
  local earlier, conflict = idempotency.recall(request.project, request)
  if as_import then  -- Another caller's import may be under way, or have ended since this one looked.
    local imported = tags.load(request.project, build.template.name)
    earlier = redis.call('HGET', key('imports'), as_import.key) or (imported and imported.build_id)
  end
  local answer = (earlier and records.load('task', earlier)) or conflict or refuse_if_any_cannot_fit({build})
    or quotas.refuse_more_tasks(request.project, {build})
  if answer then
    return answer
  end
  build.is_import = as_import and true
  build.is_ahead = as_import and as_import.is_ahead or nil
  add_task(build, request.project, event_log.latest_seq(request.project) + 1)
  records.insert('task', build)
  index_build(build)
  redis.call('SET', key('input-users', task_lifecycle.folder_of(build.input)), 1)
  if request.credentials then
    redis.call('SET', key('build-credentials', build.id), cjson.encode(request.credentials))
  end
  if request.sealed_secrets then
    redis.call('SET', key('build-secrets', build.id), request.sealed_secrets)
  end
  if as_import then
    redis.call('HSET', key('imports'), as_import.key, build.id, build.id, as_import.key)
  end
  idempotency.remember(request.project, request, build.id)
  queues.announce_room()
  return build
end

-- Shards differ only in their memory.
local function largest_of(shards)
  local largest = shards[1]
  for _, shard in ipairs(shards) do
    largest = shard.shape.memory_mib > largest.shape.memory_mib and shard or largest
  end
  return largest
end

function actions.submit_evaluation(request)
  local evaluation = request.evaluation
  local earlier, conflict = idempotency.recall(evaluation.project, request)
  local answer = (earlier and records.load('evaluation', earlier)) or conflict
    or host_choice.refuse_if_none_fits(largest_of(request.tasks))
    or quotas.refuse_more_tasks(evaluation.project, request.tasks)
  if answer then
    return answer
  end
  evaluation.state, evaluation.judged, evaluation.verdicts = 'queued', 0, {}
  evaluation.shards, evaluation.open_shards = #request.tasks, #request.tasks
  records.insert('evaluation', evaluation)
  for _, shard in ipairs(request.tasks) do
    add_task(shard, evaluation.project, evaluation.seq)
    records.save('task', shard)
  end
  idempotency.remember(evaluation.project, request, evaluation.id)
  queues.announce_room()
  return evaluation
end

local function takes_task(host, task)
  return now - host.seen_at <= BATCH_FRESH_MS and (host.batch_cpus == 0
    or task.shape.cpus <= hosts.batch_cpus_left(host) and task.shape.memory_mib <= hosts.task_memory_of(host))
end

-- The project with the fewest tasks running comes first. Among equals, they take turns.
local function projects_by_claim()
  local projects, claims = redis.call('ZRANGE', key('task-projects'), 0, -1), {}
  for turn, project in ipairs(projects) do
    claims[project] = (redis.call('HGET', key('tasks-running'), project) or 0) * #projects + turn
  end
  table.sort(projects, function(one, other) return claims[one] < claims[other] end)
  return projects
end

-- A host is left to drain of tasks while that would make room for a sandbox that waits.
local function is_needed_by(sandboxes, host)
  for _, sandbox in ipairs(sandboxes) do
    local waits_only_to_start = fit.has_room(host, sandbox) and not hosts.takes_cold_start(host)
    if fit.could_ever_hold(host, sandbox) and not cordons.has_failed(host, sandbox) and not waits_only_to_start
        and host.reserved_cpus - host.batch_cpus + sandbox.shape.cpus <= host.cpu_capacity
        and host.reserved_memory_mib - host.batch_memory_mib + sandbox.shape.memory_mib <= host.memory_capacity_mib then
      return true
    end
  end
end

-- A job takes its volumes' content when it is first placed. They may have been bound while it waited.
local function fail_if_volumes_clash(task)
  local refusal = task.mounts and task.epoch == 0 and mounts.bind(task)
  if refusal then
    task_lifecycle.close(task, 'failed', {code = refusal.refused, message = refusal.message})
  end
  return refusal
end

function actions.admit_task()
  local projects, sandboxes = projects_by_claim(), {}
  local queued = projects[1] and redis.call('ZRANGE', key('queued-projects'), 0, turns.LOOKAHEAD - 1) or {}
  for _, project in ipairs(queued) do
    table.insert(sandboxes, records.load('sandbox', redis.call('ZRANGE', key('project', project, 'queue'), 0, 0)[1]))
  end
  local function host_for(task)
    if fail_if_volumes_clash(task) then
      return nil
    end
    -- The sandboxes that wait for an import may hold the whole quota. It runs none of the project's code.
    local is_allowed = (task.is_import and not task.is_ahead) or quotas.allow_placing(task)
    return is_allowed and host_choice.choose(task, ROOM_INDEX, function(host)
      return takes_task(host, task) and not is_needed_by(sandboxes, host)
    end)
  end
  for _, project in ipairs(projects) do
    local task, host = turns.first_with_room('task', key('project', project, 'tasks'), ROOM_INDEX, host_for)
    if task then
      task_lifecycle.dequeue(task)
      task_lifecycle.count_on_host(task, host, 1)
      if task.mounts and task.epoch == 0 then
        mounts.take_content(task)
      end
      task.host, task.epoch = host.id, task.epoch + 1
      redis.call('HSET', key('host', host.id, 'tasks'), task.id, task.epoch)
      redis.call('ZADD', key('tasks-due'), now + constants.LEASE_MS, task.id)
      records.move('task', task, 'running')
      turns.go_last(key('task-projects'), project)
      return task
    end
  end
end

return actions
