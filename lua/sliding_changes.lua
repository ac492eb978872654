-- Changes to what a sliding window was charged earlier. The key and a counter's fields are sliding_window.lua's.
--
-- A receipt has the time of the charge, whose entry can have been dated later since. So a refund takes the
-- cost out of the entries from that time on, oldest first.

local sliding_window, stored = require('sliding_window'), require('stored')

local call, format, is_whole = redis.call, string.format, stored.is_whole

local changes = {}

-- Charges usage at the time at which it was served, so that it leaves the window when it would have.
function changes.backdate(counter, cost, time)
  local history = require('sliding_history')
  local rows = counter.fresh and counter.rows or history.read_all(counter.key)
  if not rows then
    return
  elseif not counter.rewritten then
    counter.rows, counter.whole = rows, true
  end
  rows = counter.rows
  for _ = 3, history.first_kept(counter) do
    table.remove(rows, 3)
    table.remove(rows, 3)
  end
  rows[4] = math.min(rows[4], time - 1)
  local at = 6
  while rows[at] and tonumber(rows[at]) < time do
    at = at + 2
  end
  if #rows < 2 * MAX_MEMBERS and tonumber(rows[at] or 0) ~= time then
    table.insert(rows, at - 1, time)
    table.insert(rows, at - 1, rows[at - 3])
  elseif not rows[at] then
    -- In a full set it shares an entry, which has the later of the two times.
    at, rows[at - 2] = at - 2, time
  end
  for index = at - 1, #rows, 2 do
    rows[index] = (rows[index] + cost) % WRAP
  end
  counter.newest, counter.fresh, counter.rewritten = tonumber(rows[#rows]), false, true
end

-- Lowers every total from the charge's time on. An entry goes if nothing is left in it.
function changes.refund(key, _, _, cost, time)
  local since = format('%d', time)
  local before = stored.call('ZRANGE', key, '(' .. since, '0', 'BYSCORE', 'REV', 'LIMIT', '0', '1', 'WITHSCORES')
  if not before or not before[1] then
    return
  end
  local rows = call('ZRANGE', key, since, '+inf', 'BYSCORE', 'WITHSCORES', 'LIMIT', '0', MAX_MEMBERS)
  local base, lowered, newest, spent = tonumber(before[1]) or NAN, {}, before[2], 0
  for index = 1, #rows, 2 do
    spent = ((tonumber(rows[index]) or NAN) - base) % WRAP
    if not is_whole(spent, WRAP) then
      return
    elseif spent > cost then
      newest = rows[index + 1]
      lowered[#lowered + 1] = newest
      lowered[#lowered + 1] = format('%d', (rows[index] - cost) % WRAP)
    end
  end
  if spent < cost then
    return
  end
  call('ZREMRANGEBYSCORE', key, since, '+inf')
  if lowered[1] then
    call('ZADD', key, unpack(lowered))
  else
    local horizon = -(tonumber(call('ZRANGE', key, '0', '0')[1]) or NAN)
    if is_whole(horizon - 1, MAX_TIME) then
      -- As `save` would have set it for that entry.
      local step = math.ceil(horizon / WINDOW_SLICES)
      call('PEXPIREAT', key, format('%d', newest - newest % step + step + horizon))
    end
  end
end

-- A refund rewrites the end of the set, so the counter is saved before it and read again after.
function changes.release(counter, cost, time, _, now)
  sliding_window.save(counter)
  changes.refund(counter.key, nil, nil, cost, time)
  local reopened = sliding_window.open(counter.key, counter.quota, now)
  if reopened then
    for field in pairs(counter) do
      counter[field] = nil
    end
    for field, value in pairs(reopened) do
      counter[field] = value
    end
  end
end

return changes
