-- What reads or changes more of a sliding window than its two ends. The key and a counter's fields are
-- sliding_window.lua's.

local time_at = require('sliding_window').time_at

local history = {}

-- Makes room in a full set. One entry's permits move to the next, so they come back late and never
-- early. The two that are closest in time are chosen, which makes that as little late as can be.
function history.fold_closest_pair(counter)
  local closest, smallest, rank = nil, math.huge, counter.kept
  while time_at(counter, rank + 1) do
    local gap = time_at(counter, rank + 1) - time_at(counter, rank)
    -- Folding across the window's edge would bring expired permits back into it.
    if gap < smallest and rank + 1 ~= counter.first then
      closest, smallest = rank, gap
    end
    rank = rank + 1
  end
  redis.call('ZREM', counter.key, table.remove(counter.rows, 2 * closest + 1))
  table.remove(counter.rows, 2 * closest + 1)
  if closest < counter.first then
    counter.first = counter.first - 1
  end
  counter.oldest = time_at(counter, counter.first)
end

-- The rank of the oldest entry that must be kept, and the cost in the whole history. Differences of totals are right
-- only while that is less than WRAP. Past half of it, only one period is kept, whatever the horizon asks for.
function history.first_kept(counter)
  local held = (counter.total - (tonumber(counter.rows[3]) or NAN)) % WRAP
  if counter.horizon > counter.quota.period and held <= WRAP / 2 then
    local rank, edge = 2, counter.now - counter.horizon
    while (time_at(counter, rank) or math.huge) <= edge do
      rank = rank + 1
    end
    return rank, held
  end
  return counter.first, held
end

-- All members, or nil if one is not what a counter holds.
function history.read_all(key)
  local is_whole, rows = require('stored').is_whole, redis.call('ZRANGE', key, '0', '999', 'WITHSCORES')
  for index = 3, #rows do
    if rows[2000] or not is_whole(tonumber(rows[index]), index % 2 == 0 and MAX_TIME or WRAP) then
      return nil
    end
  end
  return rows
end

-- The same after the clock was set back: each is earlier by `lead`, and the horizon has a new lapse.
function history.read_moved_back(key, lead, lapses)
  local rows = history.read_all(key)
  if rows then
    rows[2] = -lapses
    for index = 4, #rows, 2 do
      rows[index] = rows[index] - lead
    end
  end
  return rows
end

function history.rewrite(key, rows)
  local arguments = {}
  for index = 1, #rows, 2 do
    arguments[index], arguments[index + 1] = string.format('%d', rows[index + 1]), string.format('%d', rows[index])
  end
  redis.call('DEL', key)
  redis.call('ZADD', key, unpack(arguments))
end

return history
