-- Changes what charges have left behind: settles one at its final cost, or clears its whole counter.
--
-- A lower cost gives back as much as its algorithm can without admitting too much. A higher one is
-- charged now, whether or not the counter has room.
--
-- Arguments: input    main.lua's array
--            start    the position in it of the first amendment
--            quotas   main.lua's quotas
--            now      the time
--
-- Input, for each: key, quota, cost, the receipt's time and mark, 1 to settle or 2 to clear, and the
-- final cost.

local CLEAR = 2
-- A debt stops here, which keeps every algorithm's sums exact.
local MAX_USED = 1e13

local function charge_extra(key, quota, now, extra)
  local counter = quota.algorithm.open(key, quota, now)
  if counter then
    if counter.used < MAX_USED then
      quota.algorithm.charge(counter, math.min(extra, MAX_USED - counter.used))
    end
    quota.algorithm.save(counter)
  end
end

return function(input, start, quotas, now)
  for at = start, #input, 7 do
    local key, quota, cost, final = KEYS[input[at]], quotas[input[at + 1]], input[at + 2], input[at + 6]
    if input[at + 5] == CLEAR then
      redis.call('DEL', key)
    elseif final > cost then
      charge_extra(key, quota, now, final - cost)
    elseif final < cost then
      quota.algorithm.refund(key, quota, now, cost - final, input[at + 3], input[at + 4], final)
    end
  end
end
