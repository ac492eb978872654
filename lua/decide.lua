-- Decides requests in order, each all or nothing. Each key is read once and written once.
--
-- Arguments: input    main.lua's array
--            at       the position in it of the first request
--            quotas   main.lua's quotas
--            tenants  main.lua's map, if it has one
--            now      the time
--            writes   false to leave every key as it is
--            output   the list to which the output is added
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
--                           on a calendar, after those: what is granted, and if it notifies, the peak's rise
--                           for a tenant, after those: its share's size, used, kept, reset and pooled before the charge
--                           If a key holds something else: only 2 for a counter's or 3 for the one after it,
--                           and that check's position from 0.
--
-- `reset` is the time until the counter has more room, and a `wait` of 0 means that it has enough.
-- A cost of 0 needs some room, and takes none. Its receipt is all zeros. A calendar that cuts costs lowers
-- one to its capacity with its grant.
--
-- An algorithm provides:
--   open(key, quota, now, keeps_rate)  a counter: a table in memory, with the fields `quota` and `used`,
--                             and maybe `granted`, which adds to the capacity;
--                             nil if the key holds something else (see stored.lua)
--   falls_to(counter, level)  when usage will have fallen to a level that it is above now
--   charge(counter, cost)     spends, and returns the receipt's time, and its mark if it has one
--   backdate(counter, cost, time)  the same for usage that was served earlier, unless `charge` does that
--   save(counter)             writes what changed
--   refund(key, quota, now, amount, time, mark, kept)  `kept` is the rest of that charge
--   holds_requests            true if a request waits for the counter to empty
--   release(counter, cost, time, mark, now)  a refund to a counter that is open, if it can renew
--   changes                   the name of a module that has `backdate`, `refund` and `release` in its place

-- The longest that a leaky bucket holds a request.
local MAX_DELAY = 60000
local DAMAGED, DAMAGED_NEXT = 2, 3
local CHARGE, BAN, CHARGE_OR_BAN, RENEW, LEASE = 1, 2, 3, 4, 5
local ROOM_PER_LEASE = 8

local function wait_for(counter, cost, now)
  local quota, used = counter.quota, counter.used
  local algorithm, level = quota.algorithm, quota.capacity + (counter.granted or 0) - (cost > 0 and cost or 1)
  if level < 0 then
    -- Any wait will do: the caller sees for itself that this cost can never fit.
    return 1
  end
  local share = counter.share
  if share then
    level = level > share.kept and level - share.kept or 0
  end
  local wait = used > level and algorithm.falls_to(counter, level) - now or 0
  if share and share.used >= share.size and share.reset > wait then
    return share.reset
  end
  if used > 0 and algorithm.holds_requests then
    return math.max(wait, algorithm.falls_to(counter, 0) - now - MAX_DELAY)
  end
  return wait
end

return function(input, at, quotas, tenants, now, writes, output)
  local keys, counters, size = KEYS, { false }, #output
  -- Most calls have none.
  local bans
  local sharing = tenants and require('shares')(now)

  while input[at] do
    local intent, first, last = input[at], at + 2, at + 3 * input[at + 1] + 1
    at = last + (intent == RENEW and 3 or 1)
    local charged = intent == CHARGE or intent == CHARGE_OR_BAN or intent == LEASE
    local may_ban = intent == BAN or intent == CHARGE_OR_BAN
    local damage

    -- Opens the counters, and finds out whether all have room.
    for check = first, last, 3 do
      local index, quota, cost = input[check], quotas[input[check + 1]], input[check + 2]
      local counter, algorithm = counters[index], quota.algorithm
      if not counter or counter.quota ~= quota then
        -- Two requests of one call can meet the same key with different quotas, as when a tier has just
        -- changed. `used` depends on the quota, so the counter is saved and opened again.
        if counter and writes then
          counter.quota.algorithm.save(counter)
        end
        counter = algorithm.open(keys[index], quota, now)
        counters[index] = counter
      end
      local banned_for = counter and 0
      if counter and quota.bans and intent ~= RENEW then
        bans = bans or require('ban')(now, writes)
        banned_for = bans.left(keys[index + 1], quota.bans)
      elseif counter and tenants and tenants[check] then
        local share = sharing.open(keys[index], quota, tenants[check])
        if share then
          sharing.read(share, tenants[check], tenants[check + 1], cost)
        end
        counter.share, banned_for = share, share and 0
      end
      if not banned_for then
        damage = counter and DAMAGED_NEXT or DAMAGED
        output[size + 2] = (check - first) / 3
        break
      end

      local capacity = quota.capacity + (counter.granted or 0)
      if cost > capacity and quota.calendar and quota.calendar[2] > 1 then
        cost = math.min(cost, math.max(capacity, 1))
        input[check + 2] = cost
      end
      local has_room = banned_for == 0 and (charged or may_ban) and wait_for(counter, cost, now) == 0
      charged = charged and has_room
      -- A request that would be refused in any case starts no ban.
      may_ban = may_ban and (has_room or (quota.bans and banned_for == 0 and math.max(cost, 1) <= capacity))
      if intent == RENEW then
        local changes = algorithm.changes and require(algorithm.changes) or algorithm
        changes.release(counter, cost, input[last + 1], input[last + 2], now)
        charged = true
      elseif intent == LEASE then
        charged = charged and capacity - counter.used >= cost * ROOM_PER_LEASE
      end
    end

    -- Charges them or starts their bans, and reports. Damage has no readings.
    output[size + 1] = damage or (charged and 1 or 0)
    size = size + (damage and 2 or 1)
    for check = first, damage and 0 or last, 3 do
      local counter, cost = counters[input[check]], input[check + 2]
      local quota = counter.quota
      local algorithm, time_or_wait, mark = quota.algorithm, 0, 0
      local delay = charged and algorithm.holds_requests and 0
      if delay and counter.used > 0 then
        delay = algorithm.falls_to(counter, 0) - now
      end
      if not charged then
        time_or_wait = wait_for(counter, cost, now)
      elseif cost > 0 then
        time_or_wait, mark = algorithm.charge(counter, cost)
      end
      local used, capacity = counter.used, quota.capacity + (counter.granted or 0)
      output[size + 1] = used
      output[size + 2] = used > 0 and algorithm.falls_to(counter, (used < capacity and used or capacity) - 1) - now or 0
      output[size + 3] = time_or_wait
      size = size + 3
      if charged then
        output[size + 1], size = mark or 0, size + 1
        if delay then
          output[size + 1], size = delay, size + 1
        end
      elseif quota.bans then
        local key, is_new = keys[input[check] + 1], may_ban and time_or_wait > 0
        if is_new then
          bans.start(key, quota.bans)
        end
        output[size + 1], output[size + 2], size = bans.left(key, quota.bans), is_new and 1 or 0, size + 2
      end
      if quota.calendar then
        output[size + 1], size = counter.granted, size + 1
        if quota.notifies then
          output[size + 1], output[size + 2], size = 0, 0, size + 2
          if intent == CHARGE or intent == CHARGE_OR_BAN then
            output[size - 1], output[size] = require('plan').raise_peak(counter, not charged and cost)
          end
        end
      elseif tenants and tenants[check] then
        local share = counter.share
        output[size + 1] = share.size
        output[size + 2] = share.used
        output[size + 3] = share.kept
        output[size + 4] = share.reset
        output[size + 5] = share.pooled
        size = size + 5
        if charged and cost > 0 then
          sharing.charge(share, tenants[check], tenants[check + 1], cost)
        elseif not charged and time_or_wait > 0 and cost <= capacity and (intent == CHARGE or intent == CHARGE_OR_BAN) then
          sharing.refuse(share, tenants[check], tenants[check + 1], cost, time_or_wait)
        end
      end
    end
  end

  if sharing and writes then
    sharing.save()
  end
  for index = 1, writes and #keys or 0 do
    local counter = counters[index]
    if counter then
      counter.quota.algorithm.save(counter)
    end
  end
end
