-- What both of the limiter's scripts begin with: Redis's clock, and the format of records.
-- A record is text: the format's version, and then numbers, with a space before each.

local call, format, tonumber = redis.call, string.format, tonumber

local clock = call('TIME')
local now = clock[1] * 1000000 + clock[2] -- microseconds

local BUCKET = '^1 (%-?%d[%d.e+-]*) (%d+)$' -- the level, and when it was so
local PAUSE = '^1 (%d+)$'                   -- when it ends

-- read returns what is wrong with a record, or else nil and its numbers. A missing key has none.
local function read(key, pattern)
  local text = redis.pcall('GET', key)
  if not text then
    return nil
  elseif type(text) ~= 'string' then
    return string.find(text.err, 'WRONGTYPE', 1, true) and 'is not a string' or error(text)
  end
  local first, second = string.match(text, pattern)
  first = tonumber(first)
  if first and first - first == 0 then -- it is finite
    return nil, first, tonumber(second)
  end
  local version = string.match(text, '^(%d%d?%d?) ')
  if version and version ~= '1' then
    return 'has format version ' .. version .. ', and this release reads version 1'
  end
  return 'is corrupt'
end

