-- Decides requests in order, each all or nothing. Each key is read once and written once.
--
-- Arguments: input    main.lua's array
--            at       the position in it of the first request
--            quotas   main.lua's quotas
--            now      the time
--            writes   false to leave every key as it is
--
-- Input, for each request:  1 to charge or 0 to ask, the number of checks,
--                           and for each check: key, quota, cost
-- Output, for each request: 1 if it was charged, and for each check: used, reset,
--                           then the receipt's time (and a leaky bucket's delay and mark)
--                           or, if it was not charged, the wait
--                           If a key is not a counter: only 2, and that check's position from 0.
--
-- `reset` is the time until the counter has more room, and a `wait` of 0 means that it has enough.
--
-- An algorithm provides:
--   open(key, quota, now)     a counter: a table in memory, with the fields `quota` and `used`;
--                             nil if the key holds something else (see stored.lua)
--   falls_to(counter, level)  when usage will have fallen to a level that it is above now
--   charge(counter, cost)     spends, and returns the receipt's time and mark
--   save(counter)             writes what changed
--   refund(key, quota, now, cost, time, mark)
--   holds_requests            true if a request waits for the counter to empty

-- The longest that a leaky bucket holds a request.
local MAX_DELAY = 60000
local DAMAGED = 2

return function(input, at, quotas, now, writes)
  local keys, counters, output, size = KEYS, {}, {}, 0

  local function open(index, quota)
    local counter = counters[index]
    if counter and counter.quota == quota then
      return counter
    end
    -- Two requests of one call can meet the same key with different quotas, as when a tier has just
    -- changed. `used` depends on the quota, so the counter is saved and opened again.
    if counter and writes then
      counter.quota.algorithm.save(counter)
    end
    counter = quota.algorithm.open(keys[index], quota, now)
    counters[index] = counter
    return counter
  end

  local function time_to(counter, level)
    if counter.used <= level then
      return 0
    end
    return counter.quota.algorithm.falls_to(counter, level) - now
  end

  local function wait_for(counter, cost)
    local quota = counter.quota
    if cost > quota.capacity then
      -- Any wait will do: the caller sees for itself that this cost can never fit.
      return 1
    end
    local wait = time_to(counter, quota.capacity - cost)
    if quota.algorithm.holds_requests then
      return math.max(wait, time_to(counter, 0) - MAX_DELAY)
    end
    return wait
  end

  local function reset_of(counter)
    local used, capacity = counter.used, counter.quota.capacity
    if used == 0 then
      return 0
    end
    return time_to(counter, (used < capacity and used or capacity) - 1)
  end

  local function decide(charged, first, last)
    for check = first, last, 3 do
      local counter = open(input[check], quotas[input[check + 1]])
      if not counter then
        output[size + 1], output[size + 2], size = DAMAGED, (check - first) / 3, size + 2
        return
      end
      charged = charged and wait_for(counter, input[check + 2]) == 0
    end

    size = size + 1
    output[size] = charged and 1 or 0
    for check = first, last, 3 do
      local counter, cost = counters[input[check]], input[check + 2]
      local algorithm = counter.quota.algorithm
      local delay = charged and algorithm.holds_requests and time_to(counter, 0)
      local time_or_wait, mark
      if charged then
        time_or_wait, mark = algorithm.charge(counter, cost)
      else
        time_or_wait = wait_for(counter, cost)
      end
      output[size + 1] = counter.used
      output[size + 2] = reset_of(counter)
      output[size + 3] = time_or_wait
      size = size + 3
      if delay then
        output[size + 1] = delay
        output[size + 2] = mark
        size = size + 2
      end
    end
  end

  while input[at] do
    local last = at + 3 * input[at + 1] - 1
    decide(input[at] == 1, at + 2, last)
    at = last + 3
  end

  if writes then
    for _, counter in pairs(counters) do
      counter.quota.algorithm.save(counter)
    end
  end
  return output
end
