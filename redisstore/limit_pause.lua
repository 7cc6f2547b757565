-- limiter.Store.Pause. KEYS: receipt, pause. The length is in microseconds.

local receipt_ms, length = ARGV[1], tonumber(ARGV[2])

local problem, paused_until = read(KEYS[2], PAUSE)
if problem then
  return bad(2, problem)
end

local first_run = redis.call('SET', KEYS[1], VERSION, 'PX', receipt_ms, 'NX')
if first_run and (not paused_until or paused_until < now + length) then
  redis.call('SET', KEYS[2], string.format('%s %.0f', VERSION, now + length), 'PX', milliseconds(length))
end
return VERSION
