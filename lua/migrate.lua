-- The entry point of the script with which `slidegate migrate` moves a counter to another key.
--
-- The two keys can be on different servers, so a move takes several calls, and each can be the last.
-- src/cli/migrate/mover.rs makes them in this order:
--
--   pack   old, parcel, inner   Turns the old key into a parcel with this id, unless there is one
--                               already. Returns the parcel's id, if there is one.
--   claim  receipt              Notes that this run will deliver the parcel, unless one has.
--   (GET   parcel)              Shows that the parcel is still there, now that the claim stands.
--   add    new, receipt, inner  Adds the parcel to the new key, if the claim still stands, and notes that.
--   drop   parcel               Deletes it, if it has this id.
--   (DEL   receipt)
--
-- `inner` is the key of the shorter windows within the old or the new key, if that is a fixed window.
--
-- A receipt is named after its parcel's id, and outlives the parcel. So no parcel is added twice,
-- however many runs are killed or overlap.
--
-- A parcel is its id, and then in MessagePack its expiry and the counter's state. docs/redis-keys.md
-- has the formats of the keys.

local stored = require('stored')
local windows = require('fixed_window')

local call, format = redis.call, string.format

local ID_LENGTH = 16
local DELIVERED = 'delivered'
local CLAIM_LIFE = 3600000
local MAX_WINDOW_ENTRIES, MAX_SLOT_ENTRIES = 125, 16
local MAX_LEVEL, MAX_PERIOD = 1e13, 366 * 86400000
local ADDED, ADDED_EARLIER, TAKEN_OVER, BLOCKED, NO_COUNTER = 1, 2, 3, 4, 5

local now = require('clock')

local function whole(number)
  return format('%d', number)
end

local function write_numbers(key, numbers, expires)
  call('SET', key, cmsgpack.pack(unpack(numbers)), 'PXAT', whole(expires))
end

-- A function that reads a key of `least` to `most` numbers.
local function numbers_reader(least, most)
  local bounds = {}
  for index = 1, most do
    bounds[index] = WRAP
  end
  return function(key)
    return stored.numbers(key, bounds, least)
  end
end

-- Sums the amounts of each time in two flat lists of time, amount, from their third items on. Returns
-- at most `most` pairs in order, all later than `after`. To get there, an amount moves to the next
-- time where that is closest, so that permits come back late and never early.
local function merged_entries(one, other, after, most)
  local by_time, entries = {}, {}
  for _, list in ipairs({ one, other }) do
    for at = 3, #list - 1, 2 do
      local time = list[at]
      if time > after and list[at + 1] > 0 then
        if not by_time[time] then
          by_time[time] = { time, 0 }
          entries[#entries + 1] = by_time[time]
        end
        by_time[time][2] = by_time[time][2] + list[at + 1]
      end
    end
  end
  table.sort(entries, function(first, second)
    return first[1] < second[1]
  end)
  while #entries > most do
    local closest = 1
    for index = 2, #entries - 1 do
      if entries[index + 1][1] - entries[index][1] < entries[closest + 1][1] - entries[closest][1] then
        closest = index
      end
    end
    local amount = table.remove(entries, closest)[2]
    entries[closest][2] = entries[closest][2] + amount
  end
  return entries
end

-- Each kind of key has these functions:
--   read(key)                             its state as a list of numbers: empty if there is no key, and
--                                         nil if the key holds something else
--   add(key, own, moved, expires, quota)  writes the sum of two states, of which `own` may be empty
--
-- Those that count over time can be turned into each other. Most do not store when a permit was spent,
-- so all are taken as spent just now, which is the latest that they can have been.
--   used(state)                           the permits that have not come back
--   holding(used, quota, own)             the state of a counter in which those were spent now
local sliding_window, fixed_window, previous, bucket, ban = {}, {}, {}, {}, { read = numbers_reader(2, 2) }
local in_flight = { read = numbers_reader(4, 2 + 2 * MAX_SLOT_ENTRIES) }
local KINDS = { sw = sliding_window, fw = fixed_window, tb = bucket, lb = bucket, ['if'] = in_flight }
KINDS.previous, KINDS.ban = previous, ban

-- The state is the horizon and when that lapses, and then the time and the cost of each entry.
function sliding_window.read(key)
  local rows = stored.call('ZRANGE', key, '0', '999', 'WITHSCORES')
  if not rows or not rows[1] then
    return rows
  end
  for index = 1, math.max(#rows, 4) do
    rows[index] = tonumber(rows[index])
    if not rows[index] or not stored.is_whole(index <= 2 and -rows[index] or rows[index], WRAP) then
      return nil
    end
  end
  local state = { -rows[1], -rows[2] }
  for at = 5, #rows, 2 do
    state[at - 2], state[at - 1] = rows[at + 1], (rows[at] - rows[at - 2]) % WRAP
  end
  return state
end

function sliding_window.add(key, own, moved, expires)
  local horizon, lapses = math.max(own[1] or 0, moved[1]), math.max(own[2] or 0, moved[2])
  local entries = merged_entries(own, moved, now - horizon, MAX_WINDOW_ENTRIES)
  if entries[1] then
    local rows, total = { whole(-lapses), whole(-horizon), whole(entries[1][1] - 1), '0' }, 0
    for _, entry in ipairs(entries) do
      total = (total + entry[2]) % WRAP
      rows[#rows + 1] = whole(entry[1])
      rows[#rows + 1] = whole(total)
    end
    call('DEL', key)
    call('ZADD', key, unpack(rows))
    -- A later charge in the newest entry's slice will leave the expiry as it is.
    local needed = entries[#entries][1] + horizon + math.ceil(horizon / WINDOW_SLICES)
    call('PEXPIREAT', key, whole(math.max(expires, needed)))
  end
end

function sliding_window.used(state)
  local used = 0
  for at = 3, #state - 1, 2 do
    used = used + (state[at] > now - state[1] and state[at + 1] or 0)
  end
  return used
end

function sliding_window.holding(used, quota)
  return { quota.period, now + 2 * quota.period, now, used }
end

-- The state is a list with a calendar's last window, as fixed_window.lua describes one.
function previous.read(key)
  local window = stored.numbers(key, windows.most, USED)
  return window and window[OPENED] and { window } or window
end

local function write_windows(key, list, first, last, expires)
  call('SET', key, windows.pack(list, first, last), 'PXAT', whole(expires))
end

local function add_plan(sum, window)
  sum[GRANTED] = math.min((sum[GRANTED] or 0) + (window[GRANTED] or 0), MAX_COUNT)
  sum[PEAK] = math.max(sum[PEAK] or 0, window[PEAK] or 0)
end

-- Of two closed windows, the later one, or their sum if they closed together.
local function last_closed(one, other)
  if one and other and one[CLOSES] == other[CLOSES] then
    one[USED] = math.min(one[USED] + other[USED], WRAP)
    add_plan(one, other)
  end
  return other and (not one or other[CLOSES] > one[CLOSES]) and other or one
end

function previous.add(key, own, moved, expires)
  write_windows(key, { last_closed(own[1], moved[1]) }, 1, 1, expires)
end

-- The state is a list of windows, oldest first. The first is the key's own, and any others are in the
-- inner key. A window's count includes those of the windows after it.
function fixed_window.read(key)
  local state = previous.read(key)
  for _, window in ipairs(state and state[1] and windows.read_beside(KEYS[3]) or {}) do
    -- An earlier one is left over from before a reset.
    state[#state + 1] = window[OPENED] > state[1][OPENED] and window or nil
  end
  return state
end

local function open_windows(state)
  local open = {}
  for _, window in ipairs(state) do
    open[#open + 1] = window[CLOSES] > now and window or nil
  end
  return open
end

-- The first that has the quota's period, if any has.
local function current_window(list, quota)
  for _, window in ipairs(list) do
    if window[CLOSES] == windows.closing_time(quota, window) then
      return window
    end
  end
end

-- What is counted in the windows that opened at this time or later.
local function used_since(list, time)
  local used = 0
  for _, window in ipairs(list) do
    used = window[OPENED] >= time and math.max(used, window[USED]) or used
  end
  return used
end

-- Two windows of the quota's period become the one that closes last. If both close together, the key
-- keeps its opening time, which the receipts of open streams hold. Windows of other periods stay as
-- they are, each with the counts of those inside it, so none ends early.
local function summed_windows(own, moved, quota)
  local ours, theirs = current_window(own, quota), current_window(moved, quota)
  if ours and theirs then
    local first, last = theirs, ours
    if theirs[CLOSES] > ours[CLOSES] then
      first, last = ours, theirs
    end
    first[OPENED], first[CLOSES], first[UNIT] = last[OPENED], last[CLOSES], last[UNIT]
  end
  local all, sums = { unpack(own) }, {}
  for _, window in ipairs(moved) do
    all[#all + 1] = window
  end
  table.sort(all, function(first, second)
    return first[OPENED] < second[OPENED]
  end)
  for _, window in ipairs(all) do
    local sum, opened = sums[#sums], window[OPENED]
    if not sum or (sum[OPENED] ~= opened and #sums < MAX_WINDOWS) then
      sum = { opened, 0, math.min(used_since(own, opened) + used_since(moved, opened), WRAP) }
      sums[#sums + 1] = sum
    end
    if window[CLOSES] > sum[CLOSES] then
      sum[CLOSES], sum[UNIT] = window[CLOSES], window[UNIT]
    end
    add_plan(sum, window)
  end
  return sums
end

-- The keys are written as fixed_window.lua's `save` would.
function fixed_window.add(key, own, moved, _, quota)
  local function closed_in(state)
    return quota.calendar and state[1] and state[1][CLOSES] <= now and current_window({ state[1] }, quota)
  end
  local closed = last_closed(closed_in(own), closed_in(moved))
  local sums, last = summed_windows(open_windows(own), open_windows(moved), quota), 0
  if closed and sums[1] then
    local beside = key .. windows.previous_suffix
    previous.add(beside, previous.read(beside) or {}, { closed }, sums[1][CLOSES])
  end
  sums[1] = sums[1] or closed
  for index = 2, #sums do
    last = math.max(last, sums[index][CLOSES])
  end
  if sums[2] then
    write_windows(KEYS[3], sums, 2, #sums, last)
  elseif sums[1] then
    call('DEL', KEYS[3])
  end
  if sums[1] then
    sums[1][UNIT] = sums[1][UNIT] or (last > sums[1][CLOSES] and 0 or nil)
    write_windows(key, sums, 1, 1, math.max(last, sums[1][CLOSES]) + (quota.calendar and quota.period or 0))
  end
end

function fixed_window.used(state)
  return used_since(open_windows(state), 0)
end

function fixed_window.holding(used, quota, own)
  -- Under this quota, they would have been counted in the window that is open, or in an earlier one.
  local open = current_window(open_windows(own), quota)
  return { open and { open[OPENED], open[CLOSES], used, open[UNIT] } or windows.set_end({ now, 0, used }, quota) }
end

function bucket.read(key)
  local found = require('bucket').read(key, now)
  if not found then
    return found == false and {} or nil
  end
  return { found.time, found.used, found.drained, found.limit, found.period, found.since, found.tail }
end

function bucket.add(key, state, moved)
  local levels = require('bucket')
  -- As it was written. What has drained since is left for its algorithm to work out, and to note.
  local written = (state[2] or 0) > 0 and numbers_reader(7, 7)(key)[1]
  local own = written and levels.read(key, written)
  write_numbers(key, moved, now + MAX_PERIOD)
  local arrived = levels.read(key, now)
  local sum = own or arrived
  sum.used, sum.changed = math.min(arrived.used + (own and own.used or 0), MAX_LEVEL), true
  levels.save(sum)
end

function bucket.used(state)
  return state[2]
end

-- Without a limit, the level drains within one period.
function bucket.holding(used, quota)
  local limit = quota.limit > 0 and quota.limit or math.min(used, MAX_COUNT)
  return { now, math.min(used, MAX_LEVEL), 0, limit, quota.period, now, 0 }
end

function in_flight.add(key, own, moved)
  local entries = merged_entries(own, moved, now, MAX_SLOT_ENTRIES)
  local numbers = { own[1] or moved[1], math.max(own[2] or 0, moved[2]) }
  for index, entry in ipairs(entries) do
    numbers[2 * index + 1], numbers[2 * index + 2] = entry[1], entry[2]
  end
  if entries[1] then
    write_numbers(key, numbers, entries[#entries][1])
  end
end

-- Two bans at one time are for the same offence, so the count of bans is no sum.
function ban.add(key, own, moved, expires)
  write_numbers(key, { math.max(own[1] or 0, moved[1]), math.max(own[2] or 0, moved[2]) }, expires)
end

local steps = {}

function steps.pack(old, parcel, kind, id, hides_secret)
  local packed = call('GET', parcel)
  if packed then
    return packed:sub(1, ID_LENGTH)
  end
  local state, life = KINDS[kind].read(old), call('PTTL', old)
  -- What is no counter stays, unless its name holds a credential.
  if not state and hides_secret == '0' then
    return NO_COUNTER
  end
  local has_state = state and state[1]
  if has_state then
    -- Only an operator can have taken away a key's expiry.
    local expires = now + (life >= 0 and life or MAX_PERIOD)
    call('SET', parcel, id .. cmsgpack.pack(expires, state), 'PXAT', whole(expires))
  end
  call('DEL', old, KEYS[3])
  return has_state and id
end

function steps.claim(receipt, _, run)
  if call('GET', receipt) ~= DELIVERED then
    call('SET', receipt, run, 'PX', CLAIM_LIFE)
  end
end

-- The quota is the new key's: a limit or 0, a period, and the numbers of its calendar.
function steps.add(new, receipt, old_kind, new_kind, run, packed, limit, period, ...)
  local claimant, kind = call('GET', receipt), KINDS[new_kind]
  if claimant ~= run then
    return claimant == DELIVERED and ADDED_EARLIER or TAKEN_OVER
  end
  local own, expires, moved = kind.read(new), cmsgpack.unpack(packed:sub(ID_LENGTH + 1))
  if not own then
    call('DEL', receipt)
    return BLOCKED
  end
  local quota = { limit = tonumber(limit), period = tonumber(period), calendar = ... and { ... } }
  for index, number in ipairs(quota.calendar or {}) do
    quota.calendar[index] = tonumber(number)
  end
  local own_expires = now + call('PTTL', new)
  if expires > now and old_kind == new_kind then
    kind.add(new, own, moved, math.max(expires, own_expires), quota)
  elseif expires > now then
    local used = math.min(KINDS[old_kind].used(moved), WRAP / 2)
    if used > 0 then
      kind.add(new, own, kind.holding(used, quota, own), own_expires, quota)
    end
  end
  call('SET', receipt, DELIVERED, 'PXAT', whole(math.max(expires, now) + CLAIM_LIFE))
  return ADDED
end

function steps.drop(parcel, _, id)
  if (call('GET', parcel) or ''):sub(1, ID_LENGTH) == id then
    call('DEL', parcel)
  end
end

return steps[ARGV[1]](KEYS[1], KEYS[2], unpack(ARGV, 2))
