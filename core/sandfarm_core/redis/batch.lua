-- Gathers an action's reads and writes into few commands. `call.lua` sends the writes when the action has returned.
--
-- Within an action, a key that is written here must also be read here. Sorted sets cannot be read back.

local MOST_ARGUMENTS = 2000  -- of one command, since Lua's stack is small

local texts, expected, hashes = {}, {}, {}
local new_texts, new_fields, new_scores, commands, last_steps = {}, {}, {}, {}, {}

-- Has strings read along with the next one that is needed.
local function expect(...)
  for _, name in ipairs({...}) do
    if texts[name] == nil then
      expected[name] = true
    end
  end
end

-- False if there is none.
local function get(name)
  if texts[name] == nil then
    expected[name] = nil
    local names = {name}
    for other in pairs(expected) do
      if texts[other] == nil and #names < MOST_ARGUMENTS then
        names[#names + 1] = other
      end
    end
    expected = {}
    for index, text in ipairs(redis.call('MGET', unpack(names))) do
      texts[names[index]] = text
    end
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

local function call_in_parts(command, name, arguments)
  for first = 1, #arguments, MOST_ARGUMENTS do
    local last = math.min(#arguments, first + MOST_ARGUMENTS - 1)
    if name then
      redis.call(command, name, unpack(arguments, first, last))
    else
      redis.call(command, unpack(arguments, first, last))
    end
  end
end

local function write(name, changes, removal, addition)
  local removed, added = {}, {}
  for subject, value in pairs(changes) do
    if not value then
      removed[#removed + 1] = subject
    elseif addition == 'ZADD' then
      added[#added + 1], added[#added + 2] = value, subject
    else
      added[#added + 1], added[#added + 2] = subject, value
    end
  end
  call_in_parts(removal, name, removed)
  call_in_parts(addition, name, added)
end

local function flush()
  for _, step in ipairs(last_steps) do
    step()
  end
  write(nil, new_texts, 'DEL', 'MSET')
  for name, changes in pairs(new_fields) do
    write(name, changes, 'HDEL', 'HSET')
  end
  for name, changes in pairs(new_scores) do
    write(name, changes, 'ZREM', 'ZADD')
  end
  for _, command in ipairs(commands) do
    redis.call(unpack(command))
  end
end

return {
  expect = expect, get = get, set = set, numbers = numbers, add = add, rank = rank, send = send,
  before_flush = before_flush, flush = flush,
}
