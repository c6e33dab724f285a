-- How a task's attempt ends: with the task, or with another place in the queue.

local cordons = require('capacity.cordons')
local queues = require('capacity.queues')
local records = require('redis.records')
local builds = require('tasks.builds')
local task_lifecycle = require('tasks.lifecycle')

local MAX_FAULTS = 3

local function end_task(task, state, failure, verdicts)
  task_lifecycle.close(task, state, failure, verdicts)
  if task.kind == task_lifecycle.BUILD then
    builds.end_build(task)
  end
  queues.announce_room()
end

-- An attempt that never began, or that its worker hands back, is not held against the task.
local function retry_task(task, cause, is_handed_back)
  task.faults = task.faults + ((task.started_at and not is_handed_back) and 1 or 0)
  if task.faults >= MAX_FAULTS then
    local message = 'the farm failed to run it ' .. MAX_FAULTS .. ' times, the last because ' .. cause
    return end_task(task, 'failed', {code = 'farm_error', message = message})
  end
  task_lifecycle.release(task)
  if task.evaluation_id then
    task_lifecycle.report_shard(task, 0)
  end
  task.host, task.started_at = nil, nil
  records.move('task', task, 'queued')
  task_lifecycle.enqueue(task)
  queues.announce_room()
end

local function take_from_silent_host(task, cause, is_excused)
  if task.started_at then
    cordons.note_silence(task)
  end
  retry_task(task, cause, is_excused)
end

return {end_task = end_task, retry_task = retry_task, take_from_silent_host = take_from_silent_host}
