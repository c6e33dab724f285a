-- Stores jobs through the store's own steps, without running them. Each makes three events.

local records = require('redis.records')

local actions = {}

local function result_of(number)
  local stream = {content = {key = 'none', offset = 0, size = 0}, truncated = false}
  return cjson.encode({
    exit_code = number % 100 == 0 and 1 or 0, signal = cjson.null, reason = 'exited', duration_ms = 1,
    stdout = stream, stderr = stream, artifacts = 0, skipped = 0, index = cjson.null,
  })
end

function actions.fill(request)
  for number = request.first, request.first + request.count - 1 do
    local job = {
      id = string.format('job%020d', number), project = request.project, kind = 'job', state = 'queued',
      template = {name = 'base', release = 'none'}, shape = {cpus = 1, memory_mib = 512, disk_mib = 2048},
      input = {key = 'none/input', offset = 0, size = 0}, labels = {run = '#' .. number .. '#'},
      priority = 0, epoch = 1, faults = 0,
    }
    records.insert('task', job)
    records.move('task', job, 'running')
    job.result = result_of(number)
    records.move('task', job, 'succeeded')
  end
end

return actions
