-- One update of a tenant's budget for one period, as spend.Store describes it.
--
-- KEYS[1] is the totals, a hash:  version = 1;  spent = the sum;  WRITER = "SEQ SPENT"
-- KEYS[2] is the reservations, a hash:  WRITER = "AMOUNT EXPIRY", with the expiry in milliseconds
-- ARGV is: writer, seq, spent, reserved, want, limit, lease and keep, the last two in milliseconds.
-- The reply is what the others have spent, what they have reserved, and the grant.
--
-- Lua's numbers are exact up to 2^53, which is nine million dollars.

local totals, reservations, writer = KEYS[1], KEYS[2], ARGV[1]
local seq, spent, reserved, want, limit, lease, keep = ARGV[2] + 0, ARGV[3] + 0, ARGV[4] + 0, ARGV[5] + 0, ARGV[6] + 0, ARGV[7] + 0, ARGV[8]

local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

local function pair(text)
  local first, second = string.match(text, '^(%d+) (%d+)$')
  return tonumber(first), tonumber(second)
end

local record = redis.call('HMGET', totals, 'version', 'spent', writer)
local total = tonumber(string.match(record[2] or '0', '^%d+$'))
local lastSeq, lastSpent = pair(record[3] or '0 0')
if record[1] and record[1] ~= '1' then
  return redis.error_reply('BADRECORD its format version is not 1, which this release reads')
elseif not total or not lastSeq then
  return redis.error_reply('BADRECORD it is corrupt')
end

local othersSpent, othersReserved = math.max(0, total - lastSpent), 0
local held = redis.call('HGETALL', reservations)
for i = 1, #held, 2 do
  local amount, expiry = pair(held[i + 1])
  if not amount or expiry <= now then
    redis.call('HDEL', reservations, held[i])
  elseif held[i] ~= writer then
    othersReserved = othersReserved + amount
  end
end

local granted = 0
if seq >= lastSeq then
  granted = math.max(0, math.min(want, limit - othersSpent - othersReserved - spent - reserved))
  if spent > 0 or reserved + granted > 0 or record[3] then -- a writer that only looks leaves no trace
    redis.call('HSET', totals, 'version', '1', 'spent', string.format('%.0f', othersSpent + spent), writer, ARGV[2] .. ' ' .. ARGV[3])
    redis.call('PEXPIRE', totals, keep)
  end
  if reserved + granted > 0 then
    redis.call('HSET', reservations, writer, string.format('%.0f %.0f', reserved + granted, now + lease))
    redis.call('PEXPIRE', reservations, keep)
  else
    redis.call('HDEL', reservations, writer)
  end
end
return {math.min(othersSpent, 2 ^ 61), math.min(othersReserved, 2 ^ 61), granted}
