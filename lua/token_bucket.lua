-- The token bucket. Its level is the tokens that are missing, so a changed burst keeps the count.
--
-- The key and a counter's fields are bucket.lua's. A receipt's time is that of the charge.

local bucket = require('bucket')

local token_bucket = { open = bucket.open, falls_to = bucket.falls_to, save = bucket.save }

function token_bucket.charge(counter, cost)
  counter.used, counter.changed = counter.used + cost, true
  return counter.time
end

-- The tokens that have come back since the charge may be the very ones that it took. Giving those
-- back again would let the bucket admit too much, so only the rest is refunded. They count
-- first against the part of the charge that is kept.
function token_bucket.refund(key, _, now, amount, time, _, kept)
  local cost = amount + kept
  local counter = bucket.read(key, now)
  if not counter or time < counter.since or time > counter.time then
    return
  end
  local refilled, part = bucket.multiply_divide(counter.time - time, counter.limit, 0, counter.period)
  if refilled >= cost then
    return
  elseif refilled < kept then
    refilled, part = kept, 0
  end
  if part > counter.drained then
    counter.drained, refilled = counter.drained + counter.period, refilled + 1
  end
  counter.drained = counter.drained - part
  bucket.lower(counter, cost - refilled)
  bucket.save(counter)
end

return token_bucket
