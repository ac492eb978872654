-- The leaky bucket. Its level is the backlog, and a request's turn comes when that has drained.
-- `tail` is the running total of cost, which tells whether a charge is still the last.

local bucket = require('bucket')

local WRAP = 2 ^ 52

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
