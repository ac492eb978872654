-- A level that drains at a constant rate, in exact integers. Both buckets are built on it.
--
-- The key is a string of MessagePack integers: time, used, drained, limit, period, since, tail.
--
-- A counter has these fields:
--   key, quota     as given to `open`
--   time           when the level was last worked out; it moves backwards only after the clock has
--   used           the level at that time, rounded up
--   drained        what the rounding added, in 1/period: the true level is used - drained / period
--   limit, period  the rate at which it drains
--   since          since when the key exists; an earlier charge cannot be refunded
--   tail           a running total: of cost in a leaky bucket, and of refilled tokens in a token bucket
--   fall           by how much `used` has fallen since the key was written
--   changed        whether `save` has anything to write

local stored = require('stored')

-- Counts and times stop here (317 years), which keeps them exact.
local CEILING = 1e13

local MOST = { MAX_TIME, CEILING, 2 ^ 35, 1e12, 2 ^ 35, MAX_TIME, 2 ^ 52 }

local bucket = {}

-- (a * b + extra) / divisor, and the remainder. Doubles hold 53 bits and the product can need 88,
-- so a large one is divided as it is built, 12 bits of `a` at a time.
function bucket.multiply_divide(a, b, extra, divisor)
  local quotient, rest = 0, a * b + extra
  if rest >= 2 ^ 53 then
    rest = 0
    for shift = 36, 12, -12 do
      rest = rest + math.floor(a / 2 ^ shift) % 4096 * b
      local remainder = math.fmod(rest, divisor)
      quotient, rest = (quotient + (rest - remainder) / divisor) * 4096, remainder * 4096
    end
    rest = rest + a % 4096 * b + extra
  end
  local remainder = math.fmod(rest, divisor)
  return math.min(quotient + (rest - remainder) / divisor, CEILING), remainder
end

function bucket.lower(counter, amount)
  counter.used, counter.changed = math.max(0, counter.used - amount), true
  if counter.used == 0 then
    counter.drained = 0
  end
end

-- The stored bucket as it is now. False if there is no key, and nil if the key is not a bucket.
function bucket.read(key, now)
  local numbers = stored.numbers(key, MOST)
  if not numbers or not numbers[1] then
    return numbers and false
  end
  local time, used, drained, limit, period, since, tail = unpack(numbers)
  if time == 0 or limit == 0 or drained >= period then
    return nil
  end
  local fall, is_ahead = 0, time > now + MAX_LAG
  if is_ahead then
    time, since = now, math.min(since, now)
  elseif now > time then
    local whole, part = bucket.multiply_divide(now - time, limit, drained, period)
    fall = math.min(whole, used)
    time, used, drained = now, used - fall, whole < used and part or 0
  end
  return {
    key = key,
    time = time,
    used = used,
    drained = drained,
    limit = limit,
    period = period,
    since = since,
    tail = tail,
    fall = fall,
    quota = false,
    changed = is_ahead,
  }
end

function bucket.open(key, quota, now, keeps_rate)
  local found = bucket.read(key, now)
  if found == nil then
    return nil
  end
  local counter = found or { key = key, time = now, used = 0, since = now, tail = 0, fall = 0 }
  if not (found and keeps_rate) and (counter.limit ~= quota.limit or counter.period ~= quota.period) then
    -- Time that has passed drained at the old rate. Time to come drains at the new one.
    counter.drained = counter.period == quota.period and counter.drained or 0
    counter.limit, counter.period, counter.changed = quota.limit, quota.period, found ~= false
  end
  counter.quota = quota
  return counter
end

function bucket.falls_to(counter, level)
  if counter.used <= level then
    return counter.time
  end
  local rounding = counter.period - counter.drained + counter.limit - 1
  return counter.time
    + bucket.multiply_divide(counter.used - level - 1, counter.period, rounding, counter.limit)
end

-- An empty bucket is the same as none, so the key expires when it has drained.
function bucket.save(counter)
  if counter.changed then
    local value = cmsgpack.pack(
      counter.time, counter.used, counter.drained, counter.limit, counter.period, counter.since, counter.tail
    )
    redis.call('SET', counter.key, value, 'PXAT', string.format('%d', bucket.falls_to(counter, 0)))
  end
end

return bucket
