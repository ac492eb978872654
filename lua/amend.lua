-- Changes counters after their requests were decided.
--
-- A refund gives back as much as its algorithm can without admitting too much. Usage is charged whether
-- or not the counter has room. Either can come long after a change of policy, so neither lets the
-- quota that it remembers end a stored window or change a bucket's rate.
--
-- Arguments: input    main.lua's array
--            start    the position in it of the first amendment
--            quotas   main.lua's quotas
--            tenants  main.lua's map, if it has one
--            now      the time
--            output   the list to which the output is added
--
-- Input, for each: key, quota, and five numbers:
--   a refund  1, the amount, the rest of that charge, and its receipt's time and mark
--   usage     2, the amount, how long ago it was served, 0, 0
--   a clear   3, 0, 0, 0, 0
--   a grant   4, the amount to add, the amount to take back, 0, 0
-- Output, for each usage under a quota that notifies: the rise of its peak.

local REFUND, USAGE, CLEAR = 1, 2, 3
-- A debt stops here, which keeps every algorithm's sums exact.
local MAX_USED = 1e13

local function changes_of(algorithm)
  return algorithm.changes and require(algorithm.changes) or algorithm
end

local function add_usage(key, quota, now, amount, age)
  local algorithm, from, to = quota.algorithm, 0, 0
  local counter = age < quota.period and algorithm.open(key, quota, now, true)
  if counter and not (age > 0 and quota.calendar and require('plan').add_to_closed(counter, amount, now - age)) then
    if counter.used < MAX_USED then
      local charge = age > 0 and changes_of(algorithm).backdate or algorithm.charge
      charge(counter, math.min(amount, MAX_USED - counter.used), quota.calendar and now or now - age)
    end
    if quota.notifies then
      from, to = require('plan').raise_peak(counter)
    end
    algorithm.save(counter)
  end
  return from, to
end

return function(input, start, quotas, tenants, now, output)
  local sharing = tenants and require('shares')(now)
  for at = start, #input, 7 do
    local key, quota, kind, amount = KEYS[input[at]], quotas[input[at + 1]], input[at + 2], input[at + 3]
    local shares = tenants and tenants[at] and sharing.open(key, quota, tenants[at], true)
    if shares and kind == REFUND then
      sharing.refund(shares, tenants[at], amount, input[at + 5])
    elseif shares and kind == USAGE and input[at + 4] < quota.period then
      sharing.charge(shares, tenants[at], tenants[at + 1], amount, input[at + 4])
    end
    if kind == REFUND then
      changes_of(quota.algorithm).refund(key, quota, now, amount, input[at + 5], input[at + 6], input[at + 4])
    elseif kind == USAGE then
      local from, to = add_usage(key, quota, now, amount, input[at + 4])
      if quota.notifies then
        output[#output + 1] = from
        output[#output + 1] = to
      end
    elseif kind == CLEAR then
      redis.call('DEL', key)
    else
      local counter = quota.algorithm.open(key, quota, now)
      if counter then
        require('plan').grant(counter, amount - input[at + 4])
        quota.algorithm.save(counter)
      end
    end
  end
  if sharing then
    sharing.save()
  end
end
