-- Decides requests in order, each all or nothing. Each key is read once and written once.
--
-- Arguments: input    main.lua's array
--            at       the position in it of the first request
--            quotas   main.lua's quotas
--            now      the time
--            writes   false to leave every key as it is
--
-- Input, for each request:  its intent, the number of checks, and for each check: key, quota, cost
--                           To renew, there is one check, and then the receipt's time and mark.
-- Intents:                  0 read
--                           1 charge, if every check has room
--                           2 start a ban on each check that has none, if all of those have bans
--                           3 charge, or else start bans
--                           4 renew an earlier charge, whether or not there is room
--                           5 lease: charge one check, if it has ROOM_PER_LEASE times the room
-- Output, for each request: 1 if it was charged, else 0, and for each check: used, reset, and
--                           if charged: the receipt's time and mark, and a leaky bucket's delay
--                           if not: the wait, and for a quota with bans: the time left, and 1 if it is new
--                           If a key holds something else: only 2 for a counter's or 3 for a ban's,
--                           and that check's position from 0.
--
-- `reset` is the time until the counter has more room, and a `wait` of 0 means that it has enough.
-- A cost of 0 needs some room, and takes none. Its receipt is all zeros.
--
-- An algorithm provides:
--   open(key, quota, now, keeps_rate)  a counter: a table in memory, with the fields `quota` and `used`;
--                             nil if the key holds something else (see stored.lua)
--   falls_to(counter, level)  when usage will have fallen to a level that it is above now
--   charge(counter, cost)     spends, and returns the receipt's time, and its mark if it has one
--   backdate(counter, cost, time)  the same for usage that was served earlier, unless `charge` does that
--   save(counter)             writes what changed
--   refund(key, quota, now, amount, time, mark, kept)  `kept` is the rest of that charge
--   holds_requests            true if a request waits for the counter to empty
--   release(counter, cost, time, mark, now)  a refund to a counter that is open, if it can renew

-- The longest that a leaky bucket holds a request.
local MAX_DELAY = 60000
local DAMAGED, DAMAGED_BAN = 2, 3
local CHARGE, BAN, CHARGE_OR_BAN, RENEW, LEASE = 1, 2, 3, 4, 5
local ROOM_PER_LEASE = 8

return function(input, at, quotas, now, writes)
  local keys, counters, output, size = KEYS, {}, {}, 0
  -- By their counters' positions among the keys. Most calls have none.
  local bans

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
    local wait = time_to(counter, quota.capacity - (cost > 0 and cost or 1))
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

  -- The time left of the ban on a counter, or nil if the ban's key holds something else.
  local function ban_left(index)
    bans = bans or {}
    bans[index] = bans[index] or require('ban').open(keys[index + 1])
    return bans[index] and require('ban').left(bans[index], counters[index].quota.bans, now, writes)
  end

  -- A request that would be refused in any case starts no ban.
  local function may_ban(first, last)
    for check = first, last, 3 do
      local counter, cost = counters[input[check]], input[check + 2]
      if counter.quota.bans then
        if cost > counter.quota.capacity or ban_left(input[check]) > 0 then
          return false
        end
      elseif wait_for(counter, cost) > 0 then
        return false
      end
    end
    return true
  end

  local function decide(intent, first, last)
    local charged = intent == CHARGE or intent == CHARGE_OR_BAN or intent == LEASE
    for check = first, last, 3 do
      local quota = quotas[input[check + 1]]
      local counter = open(input[check], quota)
      local banned_for = counter and ((intent == RENEW or not quota.bans) and 0 or ban_left(input[check]))
      if not banned_for then
        output[size + 1], output[size + 2], size = counter and DAMAGED_BAN or DAMAGED, (check - first) / 3, size + 2
        return
      end
      charged = charged and banned_for == 0 and wait_for(counter, input[check + 2]) == 0
      if intent == RENEW then
        quota.algorithm.release(counter, input[last], input[last + 1], input[last + 2], now)
        charged = true
      elseif intent == LEASE then
        charged = charged and quota.capacity - counter.used >= input[last] * ROOM_PER_LEASE
      end
    end
    local starts_bans = not charged and (intent == BAN or intent == CHARGE_OR_BAN) and may_ban(first, last)

    size = size + 1
    output[size] = charged and 1 or 0
    for check = first, last, 3 do
      local counter, cost = counters[input[check]], input[check + 2]
      local algorithm = counter.quota.algorithm
      local delay = charged and algorithm.holds_requests and time_to(counter, 0)
      local time_or_wait, mark
      if not charged then
        time_or_wait = wait_for(counter, cost)
      elseif cost > 0 then
        time_or_wait, mark = algorithm.charge(counter, cost)
      else
        time_or_wait = 0
      end
      output[size + 1] = counter.used
      output[size + 2] = reset_of(counter)
      output[size + 3] = time_or_wait
      size = size + 3
      if charged then
        output[size + 1], size = mark or 0, size + 1
        if delay then
          output[size + 1], size = delay, size + 1
        end
      elseif counter.quota.bans then
        local is_new = starts_bans and time_or_wait > 0
        if is_new then
          require('ban').start(bans[input[check]], counter.quota.bans, now)
        end
        output[size + 1], output[size + 2], size = ban_left(input[check]), is_new and 1 or 0, size + 2
      end
    end
  end

  while input[at] do
    local intent, last = input[at], at + 3 * input[at + 1] + 1
    decide(intent, at + 2, last)
    at = last + (intent == RENEW and 3 or 1)
  end

  if writes then
    for _, counter in pairs(counters) do
      counter.quota.algorithm.save(counter)
    end
  end
  return output
end
