-- Bans. Each has a key of its own, which outlasts its counter's.
--
-- The key is a string of MessagePack integers: ends, step. `step` counts the bans so far. The key
-- expires a day after the last of them ends, and the next is then the first again.
--
-- Arguments: now     the time
--            writes  false to leave every key as it is
-- Returns    the bans of one call, which reads each key once.

local stored = require('stored')

local MEMORY = 86400000
local MOST = { MAX_TIME, 2 ^ 52 }

local function write(key, record)
  local expires = string.format('%d', record.ends + MEMORY)
  redis.call('SET', key, cmsgpack.pack(record.ends, record.step), 'PXAT', expires)
end

return function(now, writes)
  local records = {}

  -- The time left, or nil if the key holds something else. It is cut to the longest of the lengths, as
  -- after the clock has been set back.
  local function left(key, lengths)
    if not records[key] then
      local numbers = stored.numbers(key, MOST)
      if not numbers then
        return nil
      end
      records[key] = { ends = numbers[1] or 0, step = numbers[2] or 0 }
    end
    local record, latest = records[key], now + math.max(unpack(lengths))
    if record.ends > latest + MAX_LAG then
      record.ends = latest
      if writes then
        write(key, record)
      end
    end
    return math.max(0, record.ends - now)
  end

  -- For a key that `left` has read. The last of the lengths repeats.
  local function start(key, lengths)
    local record = records[key]
    record.step = record.step + 1
    record.ends = now + lengths[math.min(record.step, #lengths)]
    write(key, record)
  end

  return { left = left, start = start }
end
