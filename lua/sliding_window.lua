-- The sliding window.
--
-- The key is a sorted set. By rank:
--   0   the horizon, which is the longest period in recent use: member -period, score -(its lapse)
--   1   the baseline: the newest entry that has been dropped from the history
--   2+  entries: the member is the running total of cost modulo 2^52, the score is the time
-- Usage is the difference of two totals, so only the two ends of the set are read.
--
-- A rule's period can differ from one request to the next. History is kept for the horizon, so that
-- a request with a short period does not erase what the others must see.
--
-- A counter has these fields. From `open`:
--   key, quota  as given
--   now         the time, or that of the newest entry if the clock is behind it
--   rows        the oldest members that have been read, as member, score, member, score...
--   whole       whether `rows` reaches the end of the set
--   newest      the time of the newest entry, or of the baseline if there is none
--   total       that entry's member
--   horizon     the horizon from now on
--   first       the rank of the oldest entry within the period
--   oldest      that entry's time, or nil if there is none
--   used        the cost within the period, `added` included
--   added       the cost charged in this call, which `save` writes as one entry
-- Only where they are true:
--   fresh       the key does not exist; `rows` is then made up
--   rewritten   `rows` has been changed, and replaces the set
--   renewed     the horizon has changed or been extended, and must be written
-- From `charge`:
--   kept        the rank of the oldest entry within the horizon; those before it are dropped
--   merges      whether the new entry replaces the newest, which is in the same slice of time
--
-- This file has what most decisions need, and the rest is in sliding_history.lua and sliding_changes.lua.
-- sliding_shortcut.lua must give the same results, and store the same.

-- Reads on from the oldest end when asked for a rank that is not in hand. Nil past the end.
local function time_at(counter, rank)
  local rows = counter.rows
  local time = rows[2 * rank + 2]
  if not time and not counter.whole then
    local have = #rows
    local more = redis.call('ZRANGE', counter.key, have / 2, have - 1, 'WITHSCORES')
    for index = 1, #more do
      rows[have + index] = more[index]
    end
    time, counter.whole = rows[2 * rank + 2], #more < have
  end
  if time then
    -- A score is always a number, and arithmetic parses it once, where `tonumber` does so twice.
    time = time + 0
    -- Only the two ends of the set are checked, and what is between them must not spoil the output.
    return time - time % 1
  end
end

local function open(key, quota, now)
  local period, rows = quota.period, redis.pcall('ZRANGE', key, '0', '3', 'WITHSCORES')
  local tail, last, whole, fresh, rewritten = rows, 2, false, false, false
  if rows[8] then
    tail = redis.call('ZRANGE', key, '-1', '-1', 'WITHSCORES')
  elseif rows[1] then
    last, whole = #rows, true
  elseif rows.err then
    return require('stored').check_error(rows)
  else
    rows = { -period, -(now + 2 * period), 0, now - 1 }
    tail, last, whole, fresh = rows, 4, true, true
  end
  local total, newest = tonumber(tail[last - 1]) or NAN, tail[last] + 0
  local horizon, lapses, baseline = -(tonumber(rows[1]) or NAN), -rows[2], (rows[4] or NAN) + 0
  local fractions = horizon % 1 + baseline % 1 + newest % 1 + total % 1
  if fractions ~= 0 or horizon < 1 or lapses <= 0 or baseline < 0 or total < 0 then
    return nil
  elseif horizon > MAX_TIME + 1 or newest > MAX_TIME or total > WRAP then
    return nil
  end
  if now <= newest then
    local lead = newest - now
    if lead > MAX_LAG and lead > period and lead > horizon and lead <= baseline then
      newest, lapses, whole, rewritten = now, now + 2 * horizon, true, true
      rows = require('sliding_history').read_moved_back(key, lead, lapses)
      if not rows then
        return nil
      end
    end
    -- No entry is older than the one before it, nor as old as the baseline.
    now = rows[5] and newest or newest + 1
  end

  local counter = {
    key = key,
    quota = quota,
    now = now,
    rows = rows,
    whole = whole,
    newest = newest,
    total = total,
    horizon = horizon,
    added = 0,
  }
  if fresh or rewritten then
    counter.fresh, counter.rewritten = fresh, rewritten
  end
  if period > horizon or now >= lapses or (period == horizon and lapses < now + period) then
    counter.horizon, counter.renewed = period, true
  end
  local first, oldest, edge = 2, time_at(counter, 2), now - period
  while oldest and oldest <= edge do
    first = first + 1
    oldest = time_at(counter, first)
  end
  local used = (total - (tonumber(rows[2 * first - 1]) or NAN)) % WRAP
  counter.first, counter.oldest, counter.used = first, oldest, used
  return used % 1 == 0 and used >= 0 and used <= WRAP and counter or nil
end

local function falls_to(counter, level)
  local time = counter.oldest
  -- Each entry has a cost, so the oldest is enough for a fall of one.
  if level < counter.used - 1 then
    local rank, rows = counter.first, counter.rows
    -- An entry is enough once no more than `level` was spent after it.
    while time and (counter.total - (tonumber(rows[2 * rank + 1]) or NAN)) % WRAP + counter.added > level do
      rank = rank + 1
      time = time_at(counter, rank)
    end
  end
  if not time or (time == counter.newest and counter.merges) then
    time = counter.now
  end
  return time + counter.quota.period
end

-- All charges of one call share an entry. The first decides where it goes, and what is dropped.
local function charge(counter, cost)
  local now, used, added = counter.now, counter.used, counter.added
  if added == 0 then
    local period, kept, held = counter.quota.period, counter.first, used
    if counter.horizon > period then
      kept, held = require('sliding_history').first_kept(counter)
    end
    local resolution = counter.quota.capacity <= WINDOW_SLICES and 1 or math.ceil(period / WINDOW_SLICES)
    local merges = used > 0 and counter.newest >= now - now % resolution
    counter.kept, counter.merges = kept, merges
    -- A set that loses an entry has room. So has one with little cost in it, since each entry has a cost.
    if not merges and kept == 2 and held + 2 >= MAX_MEMBERS then
      if (counter.whole and #counter.rows / 2 or redis.call('ZCARD', counter.key)) >= MAX_MEMBERS then
        require('sliding_history').fold_closest_pair(counter)
      end
    end
  end
  counter.added, counter.used = added + cost, used + cost
  return now
end

local function save(counter)
  local call, key, now, horizon = redis.call, counter.key, counter.now, counter.horizon
  local added, fresh, renewed = counter.added, counter.fresh, counter.renewed
  local needs_expiry = fresh or renewed
  if counter.rewritten then
    require('sliding_history').rewrite(key, counter.rows)
    needs_expiry = true
  elseif added == 0 and not renewed then
    return
  end

  if renewed then
    call('ZREM', key, counter.rows[1])
    call('ZADD', key, -(now + 2 * horizon), string.format('%d', -horizon))
  end
  local last = counter.newest
  -- The expiry is rounded up to a slice, so a charge in the newest entry's slice leaves it as it is.
  local step = math.ceil(horizon / WINDOW_SLICES)
  if added > 0 then
    -- Removals come first, so that the set never passes MAX_MEMBERS.
    if counter.kept > 2 then
      call('ZREMRANGEBYRANK', key, '1', counter.kept - 2)
    end
    if counter.merges then
      -- ZREM would search from the oldest end.
      call('ZREMRANGEBYRANK', key, '-1', '-1')
    end
    local total = (counter.total + added) % WRAP
    total = total % ROUND == 0 and string.format('%d', total) or total
    if fresh then
      call('ZADD', key, -(now + 2 * horizon), string.format('%d', -horizon), now - 1, '0', now, total)
    else
      call('ZADD', key, now, total)
    end
    last, needs_expiry = now, needs_expiry or now - now % step > last
  end
  if needs_expiry then
    local expires = last - last % step + step + horizon
    call('PEXPIREAT', key, expires % ROUND == 0 and string.format('%d', expires) or expires)
  end
end

return {
  open = open,
  falls_to = falls_to,
  charge = charge,
  save = save,
  changes = 'sliding_changes',
  time_at = time_at,
}
