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
--   fresh       whether the key does not exist; `rows` is then made up
--   rewritten   whether `rows` has been changed, and replaces the set
--   newest      the time of the newest entry, or of the baseline if there is none
--   member      that entry's member, as the text that ZREM needs
--   total       the same as a number
--   horizon     the horizon from now on
--   renewed     whether that has changed or been extended, and must be written
--   first       the rank of the oldest entry within the period
--   used        the cost within the period, `added` included
-- From `charge`:
--   added       the cost charged in this call, which `save` writes as one entry
--   kept        the rank of the oldest entry within the horizon; those before it are dropped
--   merges      whether the new entry replaces the newest, which is in the same slice of time
--
-- A receipt has the time of the charge, whose entry can have been dated later since. So a refund takes the
-- cost out of the entries from that time on, oldest first.

local stored = require('stored')

local WRAP = 2 ^ 52
-- Above this limit, a period is cut into this many slices, and the charges of one share an entry.
local SLICES = 120
-- Above 128 members, Redis switches to an encoding eight times as large, and never switches back.
local MAX_MEMBERS = 127

local call, format, tonumber = redis.call, string.format, tonumber
local is_whole, MAX_TIME = stored.is_whole, stored.MAX_TIME
-- Stands for a member that is not a number. It is not whole, and compares as false with anything.
local NAN = 0 / 0

-- Reads on from the oldest end when asked for a rank that is not in hand. Nil past the end.
local function time_at(counter, rank)
  local rows = counter.rows
  if not rows[2 * rank + 2] and not counter.whole then
    local have = #rows / 2
    local more = call('ZRANGE', counter.key, have, 2 * have - 1, 'WITHSCORES')
    for index, value in ipairs(more) do
      rows[2 * have + index] = value
    end
    counter.whole = #more < 2 * have
  end
  local time = tonumber(rows[2 * rank + 2])
  -- Only the two ends of the set are checked, and what is between them must not spoil the output.
  return time and time - time % 1
end

local function total_at(counter, rank)
  return tonumber(counter.rows[2 * rank + 1]) or NAN
end

-- The rank of the oldest entry that is younger than `period`.
local function first_within(counter, period)
  local rank, edge = 2, counter.now - period
  while (time_at(counter, rank) or math.huge) <= edge do
    rank = rank + 1
  end
  return rank
end

-- When the key expires. It is rounded up to a slice, so most charges leave it as it is, and need no
-- PEXPIREAT.
local function expiry(newest, horizon)
  local step = math.ceil(horizon / SLICES)
  return newest - newest % step + step + horizon
end

-- Makes room in a full set. One entry's permits move to the next, so they come back late and never
-- early. The two that are closest in time are chosen, which makes that as little late as can be.
local function fold_closest_pair(counter)
  local closest, smallest, rank = nil, math.huge, counter.kept
  while time_at(counter, rank + 1) do
    local gap = time_at(counter, rank + 1) - time_at(counter, rank)
    -- Folding across the window's edge would bring expired permits back into it.
    if gap < smallest and rank + 1 ~= counter.first then
      closest, smallest = rank, gap
    end
    rank = rank + 1
  end
  call('ZREM', counter.key, table.remove(counter.rows, 2 * closest + 1))
  table.remove(counter.rows, 2 * closest + 1)
  if closest < counter.first then
    counter.first = counter.first - 1
  end
end

-- The rank of the oldest entry that must be kept. Differences of totals are right only while the history
-- holds less than WRAP. Past half of that, only one period is kept, whatever the horizon asks for.
local function first_kept(counter)
  if counter.horizon > counter.quota.period and (counter.total - total_at(counter, 1)) % WRAP <= WRAP / 2 then
    return first_within(counter, counter.horizon)
  end
  return counter.first
end

-- All charges of one call share an entry. Decides where it goes, and what is dropped.
local function place_entry(counter)
  local quota, now, newest = counter.quota, counter.now, counter.newest
  counter.kept = first_kept(counter)
  local resolution = quota.limit <= SLICES and 1 or math.ceil(quota.period / SLICES)
  counter.merges = counter.used > 0 and newest >= now - now % resolution
  -- Each entry has a cost, so a set with little cost in it is not full, and need not be counted.
  if not counter.merges and (counter.total - total_at(counter, counter.kept - 1)) % WRAP + 2 >= MAX_MEMBERS then
    local members = counter.whole and #counter.rows / 2 or call('ZCARD', counter.key)
    if members - (counter.kept - 2) >= MAX_MEMBERS then
      fold_closest_pair(counter)
    end
  end
end

-- All members, or nil if one is not what a counter holds.
local function read_all(key)
  local rows = call('ZRANGE', key, '0', '999', 'WITHSCORES')
  for index = 3, #rows do
    if rows[2000] or not is_whole(tonumber(rows[index]), index % 2 == 0 and MAX_TIME or WRAP) then
      return nil
    end
  end
  return rows
end

local sliding_window = {}

function sliding_window.open(key, quota, now)
  local period = quota.period
  local rows = stored.call('ZRANGE', key, '0', '3', 'WITHSCORES')
  if not rows then
    return nil
  end
  local fresh, whole = not rows[1], not rows[8]
  if fresh then
    rows = { -period, -(now + 2 * period), 0, now - 1 }
  end
  local tail = whole and rows or call('ZRANGE', key, '-1', '-1', 'WITHSCORES')
  local newest, total = tonumber(tail[#tail]), tonumber(tail[#tail - 1])
  local horizon, lapses = -(tonumber(rows[1]) or NAN), -rows[2]
  local has_ends = is_whole(horizon - 1, MAX_TIME) and lapses > 0 and is_whole(tonumber(rows[4]), MAX_TIME)
  if not (has_ends and is_whole(newest, MAX_TIME) and is_whole(total, WRAP)) then
    return nil
  end
  local rewritten = newest > now + math.max(period, horizon, stored.MAX_LAG) and newest - now <= tonumber(rows[4])
  if rewritten then
    rows = read_all(key)
    if not rows then
      return nil
    end
    for index = 4, #rows, 2 do
      rows[index] = rows[index] - (newest - now)
    end
    whole, newest, lapses = true, now, now + 2 * horizon
    rows[2] = -lapses
  end
  if now <= newest then
    -- No entry is older than the one before it, nor as old as the baseline.
    now = rows[5] and newest or newest + 1
  end

  local renewed = period > horizon or now >= lapses or (period == horizon and lapses < now + period)
  local counter = {
    key = key,
    quota = quota,
    now = now,
    rows = rows,
    whole = whole,
    fresh = fresh,
    rewritten = rewritten,
    newest = newest,
    member = tail[#tail - 1],
    total = total,
    horizon = renewed and period or horizon,
    renewed = renewed,
    added = 0,
    first = 0,
    used = 0,
    kept = 2,
    merges = false,
  }
  counter.first = first_within(counter, period)
  counter.used = (counter.total - total_at(counter, counter.first - 1)) % WRAP
  return is_whole(counter.used, WRAP) and counter or nil
end

function sliding_window.falls_to(counter, level)
  local rank, time = counter.first, time_at(counter, counter.first)
  -- An entry is enough once no more than `level` was spent after it.
  while time and (counter.total - total_at(counter, rank)) % WRAP + counter.added > level do
    rank = rank + 1
    time = time_at(counter, rank)
  end
  if not time or (counter.merges and time == counter.newest) then
    time = counter.now
  end
  return time + counter.quota.period
end

function sliding_window.charge(counter, cost)
  if counter.added == 0 then
    place_entry(counter)
  end
  counter.added, counter.used = counter.added + cost, counter.used + cost
  return counter.now
end

-- Charges usage at the time at which it was served, so that it leaves the window when it would have.
function sliding_window.backdate(counter, cost, time)
  local rows = counter.fresh and counter.rows or read_all(counter.key)
  if not rows then
    return
  elseif not counter.rewritten then
    counter.rows, counter.whole = rows, true
  end
  rows = counter.rows
  for _ = 3, first_kept(counter) do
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

local function rewrite(key, rows)
  local arguments = {}
  for index = 1, #rows, 2 do
    arguments[index], arguments[index + 1] = format('%d', rows[index + 1]), format('%d', rows[index])
  end
  call('DEL', key)
  call('ZADD', key, unpack(arguments))
end

function sliding_window.save(counter)
  local key, now, horizon, charged = counter.key, counter.now, counter.horizon, counter.added > 0
  if counter.rewritten then
    rewrite(key, counter.rows)
  elseif not charged and not counter.renewed then
    return
  end

  -- Removals come first, so that the set never passes MAX_MEMBERS.
  if counter.kept > 2 then
    call('ZREMRANGEBYRANK', key, '1', format('%d', counter.kept - 2))
  end
  if counter.merges then
    call('ZREM', key, counter.member)
  end
  local time, total = format('%d', now), format('%d', (counter.total + counter.added) % WRAP)
  if counter.fresh then
    -- A new key is written only for a charge.
    call('ZADD', key, format('%d', -(now + 2 * horizon)), format('%d', -horizon), format('%d', now - 1), '0', time, total)
  else
    if counter.renewed then
      call('ZREM', key, counter.rows[1])
      call('ZADD', key, format('%d', -(now + 2 * horizon)), format('%d', -horizon))
    end
    if charged then
      call('ZADD', key, time, total)
    end
  end

  local expires = expiry(charged and now or counter.newest, horizon)
  if counter.fresh or counter.renewed or counter.rewritten or expires ~= expiry(counter.newest, horizon) then
    call('PEXPIREAT', key, format('%d', expires))
  end
end

-- Lowers every total from the charge's time on. An entry goes if nothing is left in it.
function sliding_window.refund(key, _, _, cost, time)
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
      call('PEXPIREAT', key, format('%d', expiry(tonumber(newest), horizon)))
    end
  end
end

-- A refund rewrites the end of the set, so the counter is saved before it and read again after.
function sliding_window.release(counter, cost, time, _, now)
  sliding_window.save(counter)
  sliding_window.refund(counter.key, nil, nil, cost, time)
  for field, value in pairs(sliding_window.open(counter.key, counter.quota, now) or {}) do
    counter[field] = value
  end
end

return sliding_window
