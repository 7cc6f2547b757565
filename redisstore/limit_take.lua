-- limiter.Store.Take, for a batch of claims, in order. Times are in microseconds.
--
-- KEYS: the receipt; a pause and a bucket for each claim; the set of replicas, if this one is to be added.
-- ARGV: the receipt's life in milliseconds; the claims; the replica's id, if it is to be added.
--
-- Claims and results are packed, because to print and parse their numbers costs more than the rest.
-- A result with a bad record has that key's place in KEYS, and what is wrong with it.
local CLAIM, CLAIM_SIZE = '>ddddd', 40 -- rate, burst, cost, extra, longest wait
local RESULT = '>ddddHs'               -- units, level, pause, replicas, place, problem

local REPLICA_LIFE_MS = 15000
local YEAR = 366 * 86400e6

local min, max = math.min, math.max
local claims, replica = ARGV[2], ARGV[3]

local replicas, set_problem = 0, nil
if replica then
  local set = KEYS[#KEYS]
  if type(redis.pcall('ZCARD', set)) == 'number' then
    call('ZADD', set, now, replica)
    call('ZREMRANGEBYSCORE', set, '-inf', now - REPLICA_LIFE_MS * 1000)
    call('PEXPIRE', set, REPLICA_LIFE_MS)
    replicas = call('ZCARD', set)
  else
    set_problem = 'is not a sorted set'
  end
end

local reply = ''
local pauses, changed = {}, {} -- by key
for i = 1, #claims / CLAIM_SIZE do
  local rate, burst, cost, extra, max_wait = struct.unpack(CLAIM, claims, (i - 1) * CLAIM_SIZE + 1)
  local pause_key, bucket_key = KEYS[2 * i], KEYS[2 * i + 1]
  local place, problem = #KEYS, set_problem
  local pause, level, units = pauses[pause_key], burst, 0

  if not problem and not pause then
    local paused_until
    place, problem, paused_until = 2 * i, read(pause_key, PAUSE)
    if not problem then
      pause = paused_until and min(max(0, paused_until - now), YEAR) or 0
      pauses[pause_key] = pause
    end
  end

  if changed[bucket_key] then
    level = min(burst, changed[bucket_key][1])
  elseif not problem then
    local last_level, last_at
    place, problem, last_level, last_at = 2 * i + 1, read(bucket_key, BUCKET)
    if last_level then -- after a failover the clock may have gone back
      level = min(burst, last_level + max(0, now - last_at) / 1e6 * rate)
    end
  end

  if not problem and pause == 0 and cost > 0 and cost - level <= max_wait / 1e6 * rate + cost * 1e-9 then
    units = cost + max(0, min(extra, level - cost))
    level = level - units
    changed[bucket_key] = { level, min((burst - level) / rate * 1e6, YEAR) }
  end
  reply = reply .. struct.pack(RESULT, units, level, pause or 0, replicas, problem and place or 0, problem or '')
end

-- A second run stops here. So does any run on a Redis that is full or read-only.
if not call('SET', KEYS[1], reply, 'PX', ARGV[1], 'NX') then
  return call('GET', KEYS[1])
end

local now_text = clock[1] .. string.sub('00000' .. clock[2], -6)
for key, bucket in pairs(changed) do
  call('SET', key, format('1 %.17g %s', bucket[1], now_text), 'EX', format('%d', bucket[2] / 1e6 + 2))
end
return reply
