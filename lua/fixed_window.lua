-- The fixed window, on a period or on the calendar.
--
-- The key is a string of MessagePack integers: opened, closes, used. A window is a list of those.
--
-- No request ends a stored window early. If the period becomes shorter, as by a mistake that is then
-- rolled back, the long window goes on counting, and the short ones are counted inside it, in a second
-- key that holds a list of windows. That key is not among KEYS: it seldom exists, and while a hash slot
-- moves, a Cluster refuses every script that names a key which is missing.
--
-- A counter has these fields:
--   key, quota, now  as given to `open`
--   windows          those that are open, oldest first
--   is_whole         whether the second key was read; if not, `windows` has only the first
--   had_inner        whether that key exists
--   own              the position of the oldest window that is open under this quota; nil if none is
--   closes, used     when that one ends under this quota, and the cost charged in it
--   changed          whether `save` has anything to write
--
-- A charge counts in its own window and in those around it. Its receipt has the time at which its own
-- opened, and as its mark how much earlier the outermost did. So a refund never lowers a later window.

local stored = require('stored')

local OPENED, CLOSES, USED = 1, 2, 3
local INNER, MAX_WINDOWS = ':inner', 4
local MOST = { MAX_TIME, MAX_TIME, 2 ^ 52 }

local function closing_time(quota, opened)
  if quota.calendar > 0 then
    return require('calendar')(quota.calendar, opened)
  end
  return opened + quota.period
end

-- Whether the clock has been set back by more than the window's length.
local function is_ahead(window, quota, now)
  return window[OPENED] > now + math.max(quota.period, window[CLOSES] - window[OPENED], MAX_LAG)
end

-- Those that opened after `outer` did. Any others are left from before a reset.
local function read_inner(key, outer)
  local most, windows = {}, {}
  for at = 1, 3 * (MAX_WINDOWS - 1) do
    most[at] = MOST[(at - 1) % 3 + 1]
  end
  local numbers = stored.numbers(key .. INNER, most, 3) or {}
  for at = 1, #numbers - 2, 3 do
    if numbers[at] > outer[OPENED] then
      windows[#windows + 1] = { unpack(numbers, at, at + 2) }
    end
  end
  return windows, numbers[1] ~= nil
end

local function pack(windows, first, last)
  local packed = ''
  for index = first, last do
    packed = packed .. cmsgpack.pack(unpack(windows[index]))
  end
  return packed
end

local function add_inner(counter, outer)
  local inner, now = {}, counter.now
  if outer[OPENED] then
    inner, counter.had_inner = read_inner(counter.key, outer)
    counter.windows[1], counter.changed = now < outer[CLOSES] and outer or nil, now >= outer[CLOSES]
  end
  for _, window in ipairs(inner) do
    if now < window[CLOSES] and not is_ahead(window, counter.quota, now) then
      counter.windows[#counter.windows + 1] = window
    else
      counter.changed = true
    end
  end
end

local fixed_window = {}

function fixed_window.open(key, quota, now)
  local outer = stored.numbers(key, MOST)
  if not outer then
    return nil
  end
  local counter = { key = key, quota = quota, now = now, windows = {}, used = 0, changed = false }
  local closes = outer[OPENED] and closing_time(quota, outer[OPENED])
  if closes and now < closes and closes <= outer[CLOSES] and outer[OPENED] <= now then
    counter.windows[1], counter.own, counter.closes, counter.used = outer, 1, closes, outer[USED]
    return counter
  end

  counter.is_whole = true
  if closes and is_ahead(outer, quota, now) then
    counter.windows[1], counter.changed = { now, closing_time(quota, now), outer[USED] }, true
    counter.had_inner = select(2, read_inner(key, outer))
  else
    add_inner(counter, outer)
  end
  for index, window in ipairs(counter.windows) do
    closes = closing_time(quota, window[OPENED])
    if now < closes then
      counter.own, counter.closes, counter.used = index, closes, window[USED]
      counter.changed, window[CLOSES] = counter.changed or closes > window[CLOSES], math.max(closes, window[CLOSES])
      break
    end
  end
  return counter
end

function fixed_window.falls_to(counter)
  return counter.closes
end

-- `served` is given for usage that was served earlier.
function fixed_window.charge(counter, cost, served)
  local windows = counter.windows
  if not counter.own then
    local opened = not windows[1] and served or counter.now
    local closes = closing_time(counter.quota, opened)
    counter.own, counter.closes = math.min(#windows + 1, MAX_WINDOWS), closes
    windows[counter.own] = { opened, closes, 0 }
  end
  for index = 1, counter.own do
    windows[index][USED] = math.min(windows[index][USED] + cost, MOST[USED])
  end
  counter.used, counter.changed = counter.used + cost, true
  local opened = windows[counter.own][OPENED]
  return opened, opened - windows[1][OPENED]
end

-- The first key lasts as long as any window, since the second is found only by way of it.
function fixed_window.save(counter)
  local key, windows = counter.key, counter.windows
  if not counter.changed then
    return
  elseif not counter.is_whole then
    redis.call('SET', key, cmsgpack.pack(unpack(windows[1])), 'KEEPTTL')
    return
  end
  local last = 0
  for index = #windows, 1, -1 do
    last = math.max(last, windows[index][CLOSES])
    if index == 2 then
      redis.call('SET', key .. INNER, pack(windows, 2, #windows), 'PXAT', string.format('%d', last))
    end
  end
  if counter.had_inner and not windows[2] then
    redis.call('DEL', key .. INNER)
  end
  if windows[1] then
    redis.call('SET', key, pack(windows, 1, 1), 'PXAT', string.format('%d', last))
  else
    redis.call('DEL', key)
  end
end

function fixed_window.refund(key, _, _, amount, time, mark)
  local function lower(name, windows)
    local is_found = false
    for _, window in ipairs(windows) do
      if time - mark <= window[OPENED] and window[OPENED] <= time then
        window[USED], is_found = math.max(0, window[USED] - amount), true
      end
    end
    if is_found then
      redis.call('SET', name, pack(windows, 1, #windows), 'KEEPTTL')
    end
  end

  local outer = stored.numbers(key, MOST)
  if outer and outer[OPENED] then
    local inner = mark > 0 and read_inner(key, outer) or {}
    lower(key, { outer })
    lower(key .. INNER, inner)
  end
end

return fixed_window
