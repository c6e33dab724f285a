-- Gathers an action's reads and writes into few commands. `call.lua` sends the writes when the action has returned.
--
-- Within an action, a key that is written here must also be read here. Sorted sets cannot be read back.

local MOST_ARGUMENTS = 2000  -- of one command, since Lua's stack is small

local texts, expected, hashes, arguments = {}, {}, {}, {}
local new_texts, new_fields, new_scores, commands, last_steps = {}, {}, {}, {}, {}
local failure

-- Has a string read along with the next one that is needed.
local function expect(name)
  if texts[name] == nil and #expected < MOST_ARGUMENTS then
    expected[#expected + 1] = name
  end
end

-- False if there is none.
local function get(name)
  if texts[name] == nil then
    expected[#expected + 1] = name
    for index, text in ipairs(redis.call('MGET', unpack(expected))) do
      if texts[expected[index]] == nil then
        texts[expected[index]] = text
      end
    end
    expected = {}
  end
  return texts[name]
end

-- False deletes the key, whatever its type.
local function set(name, text)
  if texts[name] ~= text then
    texts[name], new_texts[name] = text, text
  end
end

-- A small hash of whole numbers.
local function numbers(name)
  if not hashes[name] then
    local fields, found = redis.call('HGETALL', name), {}
    for index = 1, #fields, 2 do
      found[fields[index]] = tonumber(fields[index + 1])
    end
    hashes[name] = found
  end
  return hashes[name]
end

-- A field that reaches zero is removed.
local function add(name, field, step)
  local sum = (numbers(name)[field] or 0) + step
  hashes[name][field], new_fields[name] = sum, new_fields[name] or {}
  new_fields[name][field] = sum ~= 0 and string.format('%d', sum)
end

-- A score of false removes the member.
local function rank(name, member, score)
  new_scores[name] = new_scores[name] or {}
  new_scores[name][member] = score and string.format('%d', score)
end

-- Any other command. These are sent last, in their order.
local function send(...)
  commands[#commands + 1] = {...}
end

local function before_flush(step)
  last_steps[#last_steps + 1] = step
end

-- For one of an action's many records. An error would drop the writes that are gathered for the others, though their
-- direct writes stay, so it is raised only after the flush. Returns whether `step` succeeded.
local function attempt(step, ...)
  local is_done, cause = pcall(step, ...)
  failure = failure or not is_done and cause
  return is_done
end

-- Sends those of `changes` that remove something, or the others.
local function write(changes, is_removal, command, name)
  local first, count = name and 2 or 1, 0
  arguments[1] = name
  for subject, value in pairs(changes) do
    if not value and is_removal then
      arguments[first + count], count = subject, count + 1
    elseif value and not is_removal then
      arguments[first + count] = command == 'ZADD' and value or subject
      arguments[first + count + 1] = command == 'ZADD' and subject or value
      count = count + 2
    end
    if count > 0 and (count == MOST_ARGUMENTS or next(changes, subject) == nil) then
      redis.call(command, unpack(arguments, 1, first + count - 1))
      count = 0
    end
  end
end

local function flush()
  for _, step in ipairs(last_steps) do
    step()
  end
  write(new_texts, true, 'DEL')
  write(new_texts, false, 'MSET')
  for name, changes in pairs(new_fields) do
    write(changes, true, 'HDEL', name)
    write(changes, false, 'HSET', name)
  end
  for name, changes in pairs(new_scores) do
    write(changes, true, 'ZREM', name)
    write(changes, false, 'ZADD', name)
  end
  for _, command in ipairs(commands) do
    redis.call(unpack(command))
  end
  if failure then
    error(failure, 0)
  end
end

return {
  expect = expect, get = get, set = set, numbers = numbers, add = add, rank = rank, send = send,
  before_flush = before_flush, attempt = attempt, flush = flush,
}
