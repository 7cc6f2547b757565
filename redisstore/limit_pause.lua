-- limiter.Store.Pause. KEYS: receipt, pause. The length is in microseconds.
-- The reply is what is wrong with the pause's record, or empty.

local receipt_ms, length = ARGV[1], tonumber(ARGV[2])

local problem, paused_until = read(KEYS[2], PAUSE)
if problem then
  return problem
end

local first_run = call('SET', KEYS[1], '', 'PX', receipt_ms, 'NX')
if first_run and (not paused_until or paused_until < now + length) then
  call('SET', KEYS[2], format('1 %.0f', now + length), 'PX', format('%.0f', math.ceil(length / 1000)))
end
return ''
