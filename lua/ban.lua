-- Bans. Each has a key of its own, which outlasts its counter's.
--
-- The key is a string of MessagePack integers: ends, step. `step` counts the bans so far. The key
-- expires a day after the last of them ends, and the next is then the first again.

local stored = require('stored')

local MEMORY = 86400000
local MOST = { stored.MAX_TIME, 2 ^ 52 }

local ban = {}

local function write(record)
  local expires = string.format('%d', record.ends + MEMORY)
  redis.call('SET', record.key, cmsgpack.pack(record.ends, record.step), 'PXAT', expires)
end

-- A record with the fields `key`, `ends` and `step`, or nil if the key holds something else.
function ban.open(key)
  local numbers = stored.numbers(key, MOST)
  return numbers and { key = key, ends = numbers[1] or 0, step = numbers[2] or 0 }
end

-- The time left. It is cut to the longest of the lengths, as after the clock has been set back.
function ban.left(record, lengths, now, writes)
  local latest = now + math.max(unpack(lengths))
  if record.ends > latest + stored.MAX_LAG then
    record.ends = latest
    if writes then
      write(record)
    end
  end
  return math.max(0, record.ends - now)
end

-- The last of the lengths repeats.
function ban.start(record, lengths, now)
  record.step = record.step + 1
  record.ends = now + lengths[math.min(record.step, #lengths)]
  write(record)
end

return ban
