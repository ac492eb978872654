-- The slots of open streams.
--
-- A slot lapses within one period (the rule's `expire_after`), unless its stream renews it. A member
-- for each stream would grow with the limit, so the period is cut into slices, and the slots that
-- lapse in one slice share an entry.
--
-- The key is a string of MessagePack integers: since, time, and for each entry: lapses, slots.
--
-- A counter has these fields:
--   key, quota       as given to `open`
--   now              the time, or the stored one if that is later, so that no lapsed entry comes again
--   wall             the time as given to `open`
--   since            when the counter was last empty
--   entries          those that have not lapsed, in order, each as { lapses, slots }
--   used             their slots together
--   changed          whether `save` has anything to write
--
-- A receipt has the entry's `lapses` as its time, and `since` as its mark. No two entries ever have
-- both in common, so a slot that has lapsed, or was reset, cannot free another stream's.

local stored = require('stored')

local SLICES = 8
-- Only a period that keeps changing gets there.
local MAX_ENTRIES = 16
-- Nobody knows when a stream will end, so this is only a hint.
local WAIT = 1000

local MOST = { MAX_TIME, MAX_TIME }
for entry = 1, MAX_ENTRIES do
  MOST[2 * entry + 1], MOST[2 * entry + 2] = MAX_TIME, 2 ^ 48
end

local in_flight = {}

function in_flight.open(key, quota, now)
  local numbers = stored.numbers(key, MOST, 4)
  if not numbers or #numbers % 2 == 1 then
    return nil
  end
  local entries, used = {}, 0
  for at = 3, #numbers, 2 do
    if numbers[at] > now then
      entries[#entries + 1], used = { lapses = numbers[at], slots = numbers[at + 1] }, used + numbers[at + 1]
    end
  end
  local since, time = numbers[1], math.max(now, numbers[2] or 0)
  -- The slots get a new entry and lapse within a period. Their streams take new ones as they renew.
  local is_ahead = time > now + math.max(quota.period, MAX_LAG)
  if is_ahead then
    since, time, entries = now, now, { used > 0 and { lapses = now + quota.period, slots = used } or nil }
  end
  return {
    key = key,
    quota = quota,
    now = time,
    wall = now,
    since = since,
    entries = entries,
    used = used,
    changed = is_ahead,
  }
end

function in_flight.falls_to(counter)
  return counter.wall + WAIT
end

function in_flight.charge(counter, cost)
  local entries, period = counter.entries, counter.quota.period
  if not entries[1] then
    counter.since, counter.now = counter.wall, counter.wall
  end
  local lapses = counter.now + period
  lapses = lapses - lapses % math.floor(period / SLICES)
  local index = 1
  while entries[index] and entries[index].lapses < lapses do
    index = index + 1
  end
  if not entries[index] or entries[index].lapses > lapses then
    table.insert(entries, index, { lapses = lapses, slots = 0 })
  end
  entries[index].slots, counter.used, counter.changed = entries[index].slots + cost, counter.used + cost, true
  if #entries > MAX_ENTRIES then
    -- Those slots can no longer be released, so they come back late and never early.
    local first = table.remove(entries, 1)
    entries[1].slots = entries[1].slots + first.slots
  end
  return lapses, counter.since
end

function in_flight.release(counter, cost, time, mark)
  for index, entry in ipairs(counter.entries) do
    if entry.lapses == time and counter.since == mark then
      local freed = math.min(cost, entry.slots)
      entry.slots, counter.used, counter.changed = entry.slots - freed, counter.used - freed, true
      if entry.slots == 0 then
        table.remove(counter.entries, index)
      end
      return
    end
  end
end

function in_flight.save(counter)
  local entries = counter.entries
  if counter.changed and not entries[1] then
    redis.call('DEL', counter.key)
  elseif counter.changed then
    local value = cmsgpack.pack(counter.since, counter.now)
    for _, entry in ipairs(entries) do
      value = value .. cmsgpack.pack(entry.lapses, entry.slots)
    end
    redis.call('SET', counter.key, value, 'PXAT', string.format('%d', entries[#entries].lapses))
  end
end

function in_flight.refund(key, quota, now, cost, time, mark)
  local counter = in_flight.open(key, quota, now)
  if counter then
    in_flight.release(counter, cost, time, mark)
    in_flight.save(counter)
  end
end

return in_flight
