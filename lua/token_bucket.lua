-- The token bucket. Its level is the tokens that are missing, so a changed burst keeps the count.

local bucket = require('bucket')

local token_bucket = { open = bucket.open, falls_to = bucket.falls_to, save = bucket.save }

function token_bucket.charge(counter, cost)
  counter.used, counter.changed = counter.used + cost, true
  return counter.time
end

-- What has refilled since may be this very charge, so only the rest comes back.
function token_bucket.refund(key, _, now, cost, time)
  local counter = bucket.read(key, now)
  if not counter or time < counter.since or time > counter.time then
    return
  end
  local refilled, part = bucket.multiply_divide(counter.time - time, counter.limit, 0, counter.period)
  if refilled >= cost then
    return
  end
  if part > counter.drained then
    counter.drained, refilled = counter.drained + counter.period, refilled + 1
  end
  counter.drained = counter.drained - part
  bucket.lower(counter, cost - refilled)
  bucket.save(counter)
end

return token_bucket
