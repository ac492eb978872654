-- Changes what charges have left behind: gives one back, as far as its algorithm can without
-- admitting too much, or clears its whole counter.
--
-- Arguments: input    main.lua's array
--            start    the position in it of the first amendment
--            quotas   main.lua's quotas
--            now      the time
--
-- Input, for each: key, quota, cost, the receipt's time and mark, and 1 to refund or 2 to clear.

local CLEAR = 2

return function(input, start, quotas, now)
  for at = start, #input, 6 do
    local key, quota = KEYS[input[at]], quotas[input[at + 1]]
    if input[at + 5] == CLEAR then
      redis.call('DEL', key)
    else
      quota.algorithm.refund(key, quota, now, input[at + 2], input[at + 3], input[at + 4])
    end
  end
end
