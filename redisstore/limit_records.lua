-- What both of the limiter's scripts begin with: Redis's clock, and the format of records.
-- A record is text: the format's version, and then numbers, with a space before each.

local VERSION = '1'

local clock = redis.call('TIME')
local now = clock[1] * 1000000 + clock[2] -- microseconds

local function finite(text)
  local n = tonumber(text)
  if n and n > -math.huge and n < math.huge then
    return n
  end
end

-- read returns nil for a missing key, the record's numbers, or nil and what is wrong with it.
local function read(key, count)
  local text = redis.pcall('GET', key)
  if not text then
    return nil
  elseif type(text) ~= 'string' then
    if not string.find(text.err, 'WRONGTYPE', 1, true) then
      error(text)
    end
    return nil, 'is not a string'
  end
  local version = string.match(text, '^(%d%d?%d?) ')
  if version and version ~= VERSION then
    return nil, 'has format version ' .. version .. ', and this release reads version ' .. VERSION
  end
  local numbers = { string.match(text, '^' .. VERSION .. string.rep(' (%S+)', count) .. '$') }
  for i = 1, count do
    numbers[i] = finite(numbers[i])
    if not numbers[i] then
      return nil, 'is corrupt'
    end
  end
  return numbers
end

-- bad is the reply for a record that cannot be read. It gives the key's place in KEYS, not its text.
local function bad(index, problem)
  return redis.error_reply('BADRECORD ' .. index .. ' ' .. problem)
end

local function milliseconds(microseconds)
  return string.format('%.0f', math.ceil(microseconds / 1000))
end

