-- limiter.Store.Take. KEYS: receipt, pause, bucket, replicas.
-- The reply is "VERSION units level pause replicas". Times are in microseconds.

local receipt_ms, rate, burst = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])
local cost, extra, max_wait = tonumber(ARGV[4]), tonumber(ARGV[5]), tonumber(ARGV[6])
local replica = ARGV[7] -- only when the replicas are to be counted

local REPLICA_LIFE = 15e6
local YEAR = 366 * 86400e6

local earlier = redis.call('GET', KEYS[1])
if earlier then
  return earlier
end

local problem, paused_until = read(KEYS[2], PAUSE)
if problem then
  return bad(2, problem)
end
local problem, last_level, last_at = read(KEYS[3], BUCKET)
if problem then
  return bad(3, problem)
end

local replicas = 0
if replica then
  if type(redis.pcall('ZCARD', KEYS[4])) ~= 'number' then
    return bad(4, 'is not a sorted set')
  end
  redis.call('ZADD', KEYS[4], now, replica)
  redis.call('ZREMRANGEBYSCORE', KEYS[4], '-inf', now - REPLICA_LIFE)
  redis.call('PEXPIRE', KEYS[4], milliseconds(REPLICA_LIFE))
  replicas = redis.call('ZCARD', KEYS[4])
end

local pause = paused_until and math.max(0, paused_until - now) or 0
local level = burst
if last_level then -- after a failover the clock may have gone back
  level = math.min(burst, last_level + math.max(0, now - last_at) / 1e6 * rate)
end

local units = 0
if pause == 0 and cost - level <= max_wait / 1e6 * rate + cost * 1e-9 then
  units = cost + math.max(0, math.min(extra, level - cost))
  level = level - units
end

local level_text = string.format('%.17g', level)
local reply = string.format('%s %.17g %s %.0f %d', VERSION, units, level_text, math.min(pause, YEAR), replicas)

-- A refusal changes nothing. An empty claim writes, so that it fails on a Redis that is full or read-only.
if units > 0 or cost == 0 then
  local until_full = math.min((burst - level) / rate * 1e6, YEAR)
  redis.call('SET', KEYS[3], string.format('%s %s %.0f', VERSION, level_text, now), 'PX', milliseconds(until_full + 1e6))
end
if units > 0 then
  redis.call('SET', KEYS[1], reply, 'PX', receipt_ms)
end
return reply
