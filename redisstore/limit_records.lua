-- What both of the limiter's scripts begin with: Redis's clock, and the format of records.
-- A record is text: the format's version, and then numbers, with a space before each.

local VERSION = '1'

local clock = redis.call('TIME')
local now = clock[1] * 1000000 + clock[2] -- microseconds

local BUCKET = '^1 (%-?%d[%d.e+-]*) (%d+)$' -- the level, and when it was so
local PAUSE = '^1 (%d+)$'                   -- when it ends

-- read returns what is wrong with a record, or else nil and its numbers. A missing key has none.
local function read(key, format)
  local text = redis.pcall('GET', key)
  if not text then
    return nil
  elseif type(text) ~= 'string' then
    return string.find(text.err, 'WRONGTYPE', 1, true) and 'is not a string' or error(text)
  end
  local first, second = string.match(text, format)
  first = tonumber(first)
  if first and first - first == 0 then -- it is finite
    return nil, first, tonumber(second)
  end
  local version = string.match(text, '^(%d%d?%d?) ')
  if version and version ~= VERSION then
    return 'has format version ' .. version .. ', and this release reads version ' .. VERSION
  end
  return 'is corrupt'
end

-- bad is the reply for a record that cannot be read. It gives the key's place in KEYS, not its text.
local function bad(index, problem)
  return redis.error_reply('BADRECORD ' .. index .. ' ' .. problem)
end

local function milliseconds(microseconds)
  return string.format('%.0f', math.ceil(microseconds / 1000))
end

