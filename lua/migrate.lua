-- The entry point of the script with which `slidegate migrate` moves a counter to another key.
--
-- The two keys can be on different servers, so a move takes several calls, and each can be the last.
-- src/cli/migrate/mover.rs makes them in this order:
--
--   pack   old, parcel   Turns the old key into a parcel with this id, unless there is one already.
--                        Returns the parcel's id, or nothing.
--   claim  receipt       Notes that this run will deliver the parcel, unless one has.
--   (GET   parcel)       Shows that the parcel is still there, now that the claim stands.
--   add    new, receipt  Adds the parcel to the new key, if the claim still stands, and notes that.
--   drop   parcel        Deletes it, if it has this id.
--   (DEL   receipt)
--
-- A receipt is named after its parcel's id, and outlives the parcel. So no parcel is added twice,
-- however many runs are killed or overlap.
--
-- A parcel is its id, and then in MessagePack its expiry and the counter's state. docs/redis-keys.md
-- has the formats of the keys.

local stored = require('stored')

local call, format = redis.call, string.format

local ID_LENGTH = 16
local DELIVERED = 'delivered'
local CLAIM_LIFE = 3600000
local WRAP = 2 ^ 52
local MAX_WINDOW_ENTRIES, MAX_SLOT_ENTRIES = 125, 16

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

-- Each kind of key has two functions:
--   read(key)                      its state as a list of numbers: empty if there is no key, and nil if
--                                  the key holds something else
--   add(key, own, moved, expires)  writes the sum of two states, of which `own` may be empty
local sliding_window, fixed_window = {}, { read = numbers_reader(3, 3) }
local bucket, ban = {}, { read = numbers_reader(2, 2) }
local in_flight = { read = numbers_reader(4, 2 + 2 * MAX_SLOT_ENTRIES) }
local KINDS = { sw = sliding_window, fw = fixed_window, tb = bucket, lb = bucket, ['if'] = in_flight, ban = ban }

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
    call('PEXPIREAT', key, whole(expires))
  end
end

-- One counter would have had the window that closes first. On a calendar both close together, and
-- the key keeps its opening time, which the receipts of open streams hold.
function fixed_window.add(key, own, moved)
  local is_open = own[1] and own[2] > now
  local window = is_open and own[2] <= moved[2] and own or moved
  write_numbers(key, { window[1], window[2], (is_open and own[3] or 0) + moved[3] }, window[2])
end

function bucket.read(key)
  return require('bucket').read(key, now) ~= nil and numbers_reader(7, 7)(key) or nil
end

function bucket.add(key, _, moved, expires)
  local levels = require('bucket')
  local own = levels.read(key, now)
  write_numbers(key, moved, expires)
  if own then
    own.used, own.changed = math.min(own.used + levels.read(key, now).used, 1e13), true
    levels.save(own)
  end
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

-- What is no counter is deleted too, since its name holds the credential all the same.
function steps.pack(old, parcel, kind, id)
  local packed = call('GET', parcel)
  if packed then
    return packed:sub(1, ID_LENGTH)
  end
  local state, life = KINDS[kind].read(old), call('PTTL', old)
  local has_state = state and state[1] and life >= 0
  if has_state then
    call('SET', parcel, id .. cmsgpack.pack(now + life, state), 'PXAT', whole(now + life))
  end
  call('DEL', old)
  return has_state and id
end

function steps.claim(receipt, _, run)
  if call('GET', receipt) ~= DELIVERED then
    call('SET', receipt, run, 'PX', CLAIM_LIFE)
  end
end

-- Returns 1 if this call has added the parcel, 2 if an earlier one had, 3 if another run has taken
-- the claim, and 4 if the new key holds something else.
function steps.add(new, receipt, kind, run, packed)
  local claimant = call('GET', receipt)
  if claimant ~= run then
    return claimant == DELIVERED and 2 or 3
  end
  local own, expires, moved = KINDS[kind].read(new), cmsgpack.unpack(packed:sub(ID_LENGTH + 1))
  if not own then
    call('DEL', receipt)
    return 4
  end
  if expires > now then
    KINDS[kind].add(new, own, moved, math.max(expires, now + call('PTTL', new)))
  end
  call('SET', receipt, DELIVERED, 'PXAT', whole(math.max(expires, now) + CLAIM_LIFE))
  return 1
end

function steps.drop(parcel, _, id)
  if (call('GET', parcel) or ''):sub(1, ID_LENGTH) == id then
    call('DEL', parcel)
  end
end

return steps[ARGV[1]](KEYS[1], KEYS[2], unpack(ARGV, 2))
