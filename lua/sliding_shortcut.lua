-- The commonest decision in one step: a charge that fits, to a sliding window that needs no upkeep.
--
-- It does what `open`, `charge` and `save` of sliding_window.lua would do, without their tables and functions,
-- which would add a third to its cost. In any other case it writes nothing, and leaves it to them.
--
-- Returns  `used` and `reset`, as decide.lua describes them, or nil.

return function(key, limit, period, cost, now)
  local call, rows = redis.call, redis.pcall('ZRANGE', key, '0', '3', 'WITHSCORES')
  -- The slice is rounded up, without the cost of calling math.ceil.
  local slice, edge = (period + -period % WINDOW_SLICES) / WINDOW_SLICES, now - period
  local used, oldest, newest = 0, now, 0

  if rows[6] then
    local tail = rows[8] and call('ZRANGE', key, '-1', '-1', 'WITHSCORES') or rows
    local total, baseline = tonumber(tail[#tail - 1]) or NAN, rows[4] + 0
    newest = tail[#tail] + 0
    if tonumber(rows[1]) ~= -period or -rows[2] < now + period or newest > now or newest <= edge then
      return nil
    end

    -- `at` is the place in `rows` of the oldest time. The entry before it is always in hand.
    local dropped, at = 0, 6
    oldest = rows[at] + 0
    while oldest <= edge do
      dropped, at = dropped + 1, at + 2
      if not rows[at] then
        rows, at = call('ZRANGE', key, dropped + 1, 2 * dropped + 1, 'WITHSCORES'), 4
      end
      oldest = rows[at] + 0
    end
    used = (total - (tonumber(rows[at - 3]) or NAN)) % WRAP
    local fractions = total % 1 + used % 1 + baseline % 1 + oldest % 1 + newest % 1
    if fractions ~= 0 or baseline < 0 or total < 0 or total > WRAP or used < 1 or used + cost > limit then
      return nil
    end

    local merges = newest >= (limit <= WINDOW_SLICES and now or now - now % slice)
    if dropped > 0 then
      call('ZREMRANGEBYRANK', key, '1', dropped)
    elseif not merges and used + 2 >= MAX_MEMBERS and call('ZCARD', key) >= MAX_MEMBERS then
      return nil
    end
    if merges then
      call('ZREMRANGEBYRANK', key, '-1', '-1')
      oldest = oldest == newest and now or oldest
    end
    total = (total + cost) % WRAP
    call('ZADD', key, now, total % ROUND == 0 and string.format('%d', total) or total)
  elseif rows[1] or rows.err or cost > limit then
    return nil
  else
    call('ZADD', key, -(now + 2 * period), string.format('%d', -period), now - 1, '0', now, string.format('%d', cost))
  end

  if now - now % slice > newest then
    local expires = now - now % slice + slice + period
    call('PEXPIREAT', key, expires % ROUND == 0 and string.format('%d', expires) or expires)
  end
  return used + cost, oldest - edge
end
