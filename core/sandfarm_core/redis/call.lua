-- Runs the action that a call names, with its request.
--
-- A caller that repeats calls whose replies were lost also gives its name and the call's number. It makes one call at
-- a time, so only its latest reply is kept, in `sf:reply:CALLER`.

local batch = require('redis.batch')

local REPLY_KEPT_S = 24 * 3600

local request

-- Of the span in which the call was made, if tracing is on.
local function traceparent()
  return request.traceparent
end

local function run(actions)
  local slot, number = ARGV[3] and 'sf:reply:' .. ARGV[3], tonumber(ARGV[4])
  if slot then
    local latest, earlier_reply = string.match(redis.call('GET', slot) or '0 ', '^(%d+) (.*)$')
    if tonumber(latest) >= number then  -- Nobody waits for the reply to a call that a later one has overtaken.
      return earlier_reply
    end
  end
  request = cjson.decode(ARGV[2])
  local reply = cjson.encode(actions[ARGV[1]](request) or cjson.null)
  batch.flush()
  if slot then
    -- When memory is full, this fails only after an action that wrote nothing, which can be run again.
    redis.pcall('SET', slot, number .. ' ' .. reply, 'EX', REPLY_KEPT_S)
  end
  return reply
end

return {traceparent = traceparent, run = run}
