-- Gives charges back.
--
-- Input, for each: key, quota, cost, and the receipt's time and mark.

return function(input, start, quotas, now)
  for at = start, #input, 5 do
    local quota = quotas[input[at + 1]]
    quota.algorithm.refund(KEYS[input[at]], quota, now, input[at + 2], input[at + 3], input[at + 4])
  end
end
