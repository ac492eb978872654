-- What only a calendar's window has: grants, the peak by which a crossing is reported once, and usage that
-- comes after its end. Each function takes a counter of fixed_window.lua.

local plan = {}

-- A negative amount takes back what was granted.
function plan.grant(counter, amount)
  counter.quota.algorithm.charge(counter, 0)
  counter.granted = math.max(0, math.min(counter.granted + amount, MAX_COUNT))
  counter.windows[counter.own][GRANTED] = counter.granted
end

-- Returns the peak before and after, or zeros if it has not risen. `refused` is a cost that was not charged.
--
-- The last call seldom fits a budget exactly. So a refusal counts as reaching the limit, unless its
-- cost is larger than all that was used.
function plan.raise_peak(counter, refused)
  local window, quota, used = counter.windows[counter.own], counter.quota, counter.used
  local limit = math.max(1, quota.limit + counter.granted)
  local is_spent = refused and refused <= used and used + math.max(refused, 1) > quota.capacity + counter.granted
  local peak = math.min(math.floor(100 * (is_spent and math.max(used, limit) or used) / limit), MAX_PEAK)
  local earlier = window and window[PEAK] or 0
  if not window or peak <= earlier then
    return 0, 0
  end
  window[PEAK], counter.changed = peak, true
  return earlier, peak
end

-- Such usage refuses nobody, but is billed. Returns false if the window of that time is still open.
function plan.add_to_closed(counter, amount, served)
  local quota, open = counter.quota, counter.windows[1]
  local fixed_window = quota.algorithm
  local key = open and counter.key .. fixed_window.previous_suffix or counter.key
  local last = open and fixed_window.read_beside(key)[1] or counter.closed
  if not last or last[CLOSES] <= served then
    last = fixed_window.set_end({ served, 0, 0 }, quota)
  end
  if last[CLOSES] > counter.now or (open and open[OPENED] <= served) then
    return false
  end
  last[USED] = math.min(last[USED] + amount, WRAP)
  redis.pcall('SET', key, fixed_window.pack({ last }, 1, 1), 'PXAT', string.format('%d', last[CLOSES] + quota.period))
  return true
end

return plan
