-- Finds a key and counts a request against its project's rate, in one round trip. It runs for every request, so it
-- stands alone, without the modules that actions share. Returns the key, and -1 if there is no limit, 1 if the
-- request is one too many, or else 0.

local BURST_US = 1000000

local text = redis.call('HGET', 'sf:api-keys', ARGV[1])
if not text then
  return nil
end
local api_key = cjson.decode(text)
local project = 'sf:project:' .. api_key.project
local per_second = tonumber(redis.call('HGET', project .. ':quotas', 'requests_per_second')
  or redis.call('HGET', 'sf:default-quotas', 'requests_per_second') or -1)
if per_second < 0 then
  return {text, -1}
end

-- A leaky bucket, kept as the time at which it will be empty. Readers have their own, and cannot starve members.
local bucket = project .. (api_key.role == 'read-only' and ':rate:readers' or ':rate')
local clock = redis.call('TIME')
local now = clock[1] * 1000000 + clock[2]
local empty_at = math.max(now, tonumber(redis.call('GET', bucket) or 0)) + math.floor(1000000 / per_second)
if empty_at - now > BURST_US then
  return {text, 1}
end
redis.pcall('SET', bucket, string.format('%.0f', empty_at), 'PX', BURST_US / 1000)  -- A full Redis still serves reads.
return {text, 0}
