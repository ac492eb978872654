-- A level that drains at a constant rate, in exact integers. Both buckets are built on it.
--
-- The key is a string of MessagePack integers: time, used, drained, limit, period, since, tail.
-- The true level at `time` is used - drained / period. The rate has held from `since` on.

local CEILING = 1e13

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

-- The stored bucket as it is now, or nil.
function bucket.read(key, now)
  local stored = redis.call('GET', key)
  if not stored then
    return nil
  end
  local time, used, drained, limit, period, since, tail = cmsgpack.unpack(stored)
  if now > time then
    local whole, part = bucket.multiply_divide(now - time, limit, drained, period)
    time, used, drained = now, math.max(0, used - whole), whole < used and part or 0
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
    quota = false,
    changed = false,
  }
end

function bucket.open(key, quota, now)
  local stored = bucket.read(key, now)
  local counter = stored or { key = key, time = now, used = 0, tail = 0 }
  if counter.limit ~= quota.limit or counter.period ~= quota.period then
    -- Time that has passed drained at the old rate. Time to come drains at the new one.
    counter.drained = counter.period == quota.period and counter.drained or 0
    counter.limit, counter.period, counter.since = quota.limit, quota.period, counter.time
    counter.changed = stored ~= nil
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

function bucket.save(c)
  if c.changed then
    local value = cmsgpack.pack(c.time, c.used, c.drained, c.limit, c.period, c.since, c.tail)
    redis.call('SET', c.key, value, 'PXAT', string.format('%d', bucket.falls_to(c, 0)))
  end
end

return bucket
