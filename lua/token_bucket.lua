-- The token bucket. Its level is the tokens that are missing, so a changed burst keeps the count.
--
-- The key and a counter's fields are bucket.lua's. A receipt has the time of the charge, and as its
-- mark the `tail` at that time. So the tokens that have refilled since are known, whatever the rates were.

local bucket = require('bucket')

local function count_refill(counter)
  if counter then
    counter.tail = (counter.tail + counter.fall) % WRAP
  end
  return counter
end

local token_bucket = { falls_to = bucket.falls_to, save = bucket.save }

function token_bucket.open(key, quota, now, keeps_rate)
  return count_refill(bucket.open(key, quota, now, keeps_rate))
end

function token_bucket.charge(counter, cost)
  counter.used, counter.changed = counter.used + cost, true
  return counter.time, counter.tail
end

-- The tokens that have come back since the charge may be the very ones that it took. Giving those
-- back again would let the bucket admit too much, so only the rest is refunded. They count
-- first against the part of the charge that is kept.
function token_bucket.refund(key, _, now, amount, time, mark, kept)
  local cost = amount + kept
  local counter = count_refill(bucket.read(key, now))
  if not counter or time < counter.since then
    return
  end
  -- Time gives the fraction of a token too, but is right only while the rate has not fallen.
  local refilled, part = bucket.multiply_divide(math.max(0, counter.time - time), counter.limit, 0, counter.period)
  local counted = (counter.tail - mark) % WRAP
  if counted > refilled + 1 and counted < WRAP / 2 then
    refilled, part = counted, counter.drained
  end
  if refilled >= cost then
    return
  elseif refilled < kept then
    refilled, part = kept, 0
  end
  if part > counter.drained then
    counter.drained, refilled = counter.drained + counter.period, refilled + 1
    -- The token that is borrowed here will seem to refill.
    counter.tail = (counter.tail - 1) % WRAP
  end
  counter.drained = counter.drained - part
  bucket.lower(counter, cost - refilled)
  bucket.save(counter)
end

return token_bucket
