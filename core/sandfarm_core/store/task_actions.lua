-- What the API and workers may do to tasks, evaluations and problem sets.

function actions.claim(request)
  local task = load('task', request.id)
  if not task or task.state ~= 'running' or task.host ~= request.host or task.started_at then
    return nil
  end
  task.started_at = now
  redis.call('ZADD', key('tasks-due'), now + LEASE_MS, task.id)
  if task.evaluation_id then
    report_shard(task, 0)
  end
  save('task', task)
  return task
end

function actions.report_progress(request)
  local task = load_placed(request)
  if task then
    report_shard(task, request.judged)
    save('task', task)
    return true
  end
end

function actions.finish(request)
  local task = load_placed(request)
  if task then
    task.result = request.result
    task.failed_on = not request.failure and task.failed_on or nil
    note_success(task)
    end_task(task, request.failure and 'failed' or 'succeeded', request.failure, request.verdicts)
    return true
  end
end

function actions.retry(request)
  local task = load_placed(request)
  if task then
    if not request.is_handed_back then
      note_failure(task, request.cause)
    end
    retry_task(task, request.cause, request.is_handed_back)
    return true
  end
end

local function refuse_if_over(record, noun)
  return record.ended_at and record.state ~= 'canceled'
    and refuse('not_cancelable', 'the ' .. noun .. ' has already ' .. record.state)
end

function actions.cancel_job(request)
  local job, refusal = load_owned('task', request, 'job')
  if job and job.kind == BUILD then
    return refuse('not_found', "there is no job '" .. request.id .. "'")
  end
  if refusal or job.ended_at then
    return refusal or refuse_if_over(job, 'job') or job
  end
  end_task(job, 'canceled')
  return job
end

function actions.cancel_evaluation(request)
  local evaluation, refusal = load_owned('evaluation', request)
  if refusal or evaluation.ended_at then
    return refusal or refuse_if_over(evaluation, 'evaluation') or evaluation
  end
  evaluation.is_canceled = true
  save('evaluation', evaluation)
  for number = 0, evaluation.shards - 1 do
    local shard = load('task', evaluation.id .. 's' .. number)
    if not shard.ended_at then
      end_task(shard, 'canceled', {code = 'canceled', message = 'the evaluation was canceled'})
    end
  end
  return load('evaluation', evaluation.id)
end

-- Finds a problem set, or stores the one given. Either counts as a use.
function actions.use_problem_set(request)
  local name = key('project', request.project, 'problem-set', request.id)
  if request.record then
    redis.call('SET', name, cjson.encode(request.record), 'NX')
  end
  local text = redis.call('GET', name)
  if text then
    redis.call('ZADD', key('problem-sets'), now, name)
    return cjson.decode(text)
  end
end
