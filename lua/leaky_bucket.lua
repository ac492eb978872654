-- The leaky bucket. Its level is the backlog, and a request's turn comes when that has drained.
--
-- The key and a counter's fields are bucket.lua's. A receipt has the time of the charge, and as its
-- mark the `tail` after it. While the two are equal, nobody has queued behind that request.

local bucket = require('bucket')

local leaky_bucket = {
  holds_requests = true,
  open = bucket.open,
  falls_to = bucket.falls_to,
  save = bucket.save,
}

function leaky_bucket.charge(counter, cost)
  counter.used, counter.changed = counter.used + cost, true
  counter.tail = (counter.tail + cost) % WRAP
  return counter.time, counter.tail
end

-- Requests behind this one have their turns already, so only the last place can be freed.
function leaky_bucket.refund(key, _, now, cost, time, mark)
  local counter = bucket.read(key, now)
  if counter and counter.tail == mark and time >= counter.since then
    counter.tail = (counter.tail - cost) % WRAP
    bucket.lower(counter, cost)
    bucket.save(counter)
  end
end

return leaky_bucket
