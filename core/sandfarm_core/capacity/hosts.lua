-- Hosts: their records, and the indexes by which placement finds one without reading them all.
-- An index only proposes hosts. Their records decide, so a stale entry can never overfill one.
--
--   sf:hosts-by-load       zset  hosts that can begin a cold start, by the share of them that is reserved
--   sf:hosts-by-room       zset  the same hosts, by their unreserved memory, rounded down
--   sf:hosts-by-task-room  zset  hosts that can take a task, by the memory that it could have, likewise
--   sf:warm:BLUEPRINT      zset  hosts by their warm machines, less those promised since the last heartbeat
--   sf:cached:RELEASE      set   hosts that need not fetch it
--   sf:host-stock          hash  host to the keys of those two kinds that may list it
--   sf:host:H:cold-starts  zset  sandboxes that count against its limit, by the time of their placement
--   sf:host:H:succeeded-at string  the time at which it last started a sandbox or finished a task
--   sf:hosts-revision      string  rises when a host comes, goes or changes its gateway or its CPUs
--   sf:cordoned            zset  hosts by the end of their cordon
--   sf:has-microvms        string  exists once a host has offered microVMs, also while none does

local base = require('redis.base')
local batch = require('redis.batch')
local constants = require('redis.constants')

local key, now = base.key, base.now

local BATCH_SHARE = 0.75  -- Tasks leave the rest of every host to sandboxes, for which someone is waiting.

local hosts_read, scores_stored = {}, {}

-- Disks are sparse, so none is reserved: a host reports what is free.
local function spare_disk_of(host)
  return host.disk_free_mib and host.disk_free_mib - host.disk_floor_mib or math.huge
end

local function is_open(host)
  return not (host.is_draining or host.is_leaving or host.cordoned_until) and spare_disk_of(host) >= 0
end

local function takes_work(host)
  return now - host.seen_at <= constants.HOST_FRESH_MS and is_open(host)
end

local function takes_cold_start(host)
  return host.max_cold_starts == 0 or (host.cold_starts or 0) < host.max_cold_starts
end

local function load_of(host)
  return math.max(host.reserved_cpus / host.cpu_capacity, host.reserved_memory_mib / host.memory_capacity_mib)
end

local function free_memory_of(host)
  return host.reserved_cpus < host.cpu_capacity and host.memory_capacity_mib - host.reserved_memory_mib or 0
end

local function batch_cpus_left(host)
  return math.min(host.batch_cpu_capacity, BATCH_SHARE * host.cpu_capacity) - host.batch_cpus
end

-- A host's first task may exceed the share, or a large one would never run.
local function task_memory_of(host)
  if host.batch_cpus == 0 then
    return free_memory_of(host)
  end
  local left = math.floor(BATCH_SHARE * host.memory_capacity_mib) - host.batch_memory_mib
  return batch_cpus_left(host) >= 1 and math.min(left, free_memory_of(host)) or 0
end

local function rank(index, id, score)
  if score then
    redis.call('ZADD', index, score, id)
  else
    redis.call('ZREM', index, id)
  end
end

-- To three binary digits, so that most sandboxes come and go without moving their host in an index.
local function rounded(memory_mib)
  local fraction, exponent = math.frexp(memory_mib)
  return math.ldexp(math.floor(8 * fraction), exponent - 3)
end

local function scores_of(host)
  local memory_mib = is_open(host) and takes_cold_start(host) and free_memory_of(host) or 0
  local task_memory_mib = is_open(host) and task_memory_of(host) or 0
  return {
    ['sf:hosts-by-load'] = memory_mib > 0 and load_of(host),
    ['sf:hosts-by-room'] = memory_mib > 0 and rounded(memory_mib),
    ['sf:hosts-by-task-room'] = task_memory_mib > 0 and rounded(task_memory_mib),
  }
end

local function load(id)
  if hosts_read[id] == nil then
    local text = redis.call('HGET', 'sf:hosts', id)
    hosts_read[id] = text and cjson.decode(text)
    scores_stored[id] = text and scores_of(hosts_read[id])
  end
  return hosts_read[id]
end

local function save(host)
  local scores, earlier = scores_of(host), scores_stored[host.id] or {}
  for index, score in pairs(scores) do
    if score ~= earlier[index] then
      rank(index, host.id, score)
    end
  end
  hosts_read[host.id], scores_stored[host.id] = host, scores
  redis.call('HSET', 'sf:hosts', host.id, cjson.encode(host))
end

-- Lists a host under the blueprints and releases that it has, and under no others. The caller saves it.
local function restock(host, warm, cached)
  local id, names, is_kept = host.id, {}, {}
  for blueprint, count in pairs(warm) do
    names[#names + 1] = key('warm', blueprint)
    redis.call('ZADD', names[#names], count, id)
  end
  for _, release in ipairs(cached) do
    names[#names + 1] = key('cached', release)
  end
  local stock = table.concat(names, ' ')
  local digest = redis.sha1hex(stock)
  if digest == host.stock_digest then
    return
  end
  host.stock_digest = digest
  local earlier = redis.call('HGET', 'sf:host-stock', id)
  for _, name in ipairs(names) do
    is_kept[name] = true
  end
  for name, kind in string.gmatch(earlier or '', '(sf:(%a+):%S+)') do
    if not is_kept[name] then
      redis.call(kind == 'warm' and 'ZREM' or 'SREM', name, id)
    end
  end
  for _, release in ipairs(cached) do
    redis.call('SADD', key('cached', release), id)
  end
  redis.call('HSET', 'sf:host-stock', id, stock)
end

local function forget(id)
  hosts_read[id] = false
  restock({id = id}, {}, {})
  for _, name in ipairs({'succeeded-at', 'policy-revision', 'moves'}) do
    batch.set(key('host', id, name), false)
  end
  batch.send('INCR', 'sf:hosts-revision')
  for _, hash in ipairs({'sf:hosts', 'sf:host-stock'}) do
    redis.call('HDEL', hash, id)
  end
  redis.call('SREM', 'sf:draining', id)
  for _, index in ipairs({'sf:hosts-by-load', 'sf:hosts-by-room', 'sf:hosts-by-task-room', 'sf:cordoned'}) do
    redis.call('ZREM', index, id)
  end
end

-- Whether any host passes a test. Hosts are mostly alike, so one picked at random mostly settles it.
local function any(passes)
  local sample = redis.call('HRANDFIELD', 'sf:hosts')
  if sample and passes(load(sample)) then
    return true
  end
  for _, id in ipairs(redis.call('HKEYS', 'sf:hosts')) do
    if passes(load(id)) then
      return true
    end
  end
end

return {
  load = load, spare_disk_of = spare_disk_of, takes_work = takes_work, takes_cold_start = takes_cold_start,
  load_of = load_of, batch_cpus_left = batch_cpus_left, task_memory_of = task_memory_of, save = save,
  rounded = rounded, restock = restock, forget = forget, any = any,
}
