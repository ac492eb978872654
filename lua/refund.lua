-- Gives charges back, as far as each algorithm can without admitting too much.
--
-- Arguments: input    main.lua's array
--            start    the position in it of the first refund
--            quotas   main.lua's quotas
--            now      the time
--
-- Input, for each: key, quota, cost, and the receipt's time and mark.

return function(input, start, quotas, now)
  for at = start, #input, 5 do
    local quota = quotas[input[at + 1]]
    quota.algorithm.refund(KEYS[input[at]], quota, now, input[at + 2], input[at + 3], input[at + 4])
  end
end
