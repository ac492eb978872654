-- The fixed window, on a period or on the calendar.
--
-- A window is a list of numbers, which the key has as MessagePack integers: when it opened, when it closes,
-- and the cost charged in it. Three more can follow, and are 0 if they do not:
--   UNIT     the calendar's unit, if that does not close the window at this time in UTC
--   GRANTED  what `slidegate grant` has added to its limit
--   PEAK     under `notify`, the highest percentage of that limit which it has reached
--
-- No request ends a stored window early. If the period becomes shorter, as by a mistake that is then
-- rolled back, the long window goes on counting, and the short ones are counted inside it, in a second
-- key that holds a list of windows. A calendar's closed window stays for one more period: in the key until
-- the next one opens, and then in a third key. Those two are not among KEYS: they need not exist, and while
-- a hash slot moves, a Cluster refuses every script that names a key which is missing.
--
-- A counter has these fields:
--   key, quota, now  as given to `open`
--   windows          those that are open, oldest first
--   is_whole         whether the second key was read; if not, `windows` has only the first
--   had_inner        whether that key exists
--   closed           the key's window, if that is of this quota's calendar and is over
--   own              the position of the oldest window that is open under this quota; nil if none is
--   closes           when that one ends under this quota
--   used, granted    what is charged in it, and what is added to its limit
--   changed          whether `save` has anything to write
--
-- A charge counts in its own window and in those around it. Its receipt has the time at which its own
-- opened, and as its mark how much earlier the outermost did. So a refund never lowers a later window.

local stored = require('stored')

local INNER, PREVIOUS = ':inner', '-previous'
local MOST = { MAX_TIME, MAX_TIME, WRAP, 6, WRAP, MAX_PEAK }

local function is_of_unit(window, unit)
  local stated = window[UNIT] or 0
  return stated == unit or (stated == 0 and window[CLOSES] == require('calendar')({ unit }, window[OPENED]))
end

-- A window of the quota's unit keeps its end, whatever has become of the client's calendar.
local function closing_time(quota, window)
  local calendar = quota.calendar
  if not calendar then
    return window[OPENED] + quota.period
  elseif (window[UNIT] or calendar[3]) and is_of_unit(window, calendar[1]) then
    return window[CLOSES]
  end
  return require('calendar')(calendar, window[OPENED])
end

-- Sets the end that a window has if it opens under this quota, after one that closed at that time.
local function set_end(window, quota, closed)
  local calendar, opened = quota.calendar, window[OPENED]
  window[CLOSES] = calendar and require('calendar')(calendar, opened, closed) or opened + quota.period
  window[UNIT] = nil
  window[UNIT] = calendar and not is_of_unit(window, calendar[1]) and calendar[1] or nil
  return window
end

-- Whether the clock has been set back by more than the window's length.
local function is_ahead(window, quota, now)
  return window[OPENED] > now + math.max(quota.period, window[CLOSES] - window[OPENED], MAX_LAG)
end

-- The windows in the second key or the third. While a slot moves, one that is missing cannot even be read.
local function read_beside(key)
  local most, windows = {}, {}
  for at = 1, PEAK * (MAX_WINDOWS - 1) do
    most[at] = MOST[(at - 1) % PEAK + 1]
  end
  local is_read, numbers = pcall(stored.numbers, key, most, USED)
  for at = 1, is_read and numbers and #numbers - 2 or 0, PEAK do
    windows[#windows + 1] = { unpack(numbers, at, at + PEAK - 1) }
  end
  return windows
end

local function pack(windows, first, last)
  local packed = ''
  for index = first, last do
    local window = windows[index]
    local unit, granted, peak = window[UNIT] or 0, window[GRANTED] or 0, window[PEAK] or 0
    packed = packed .. cmsgpack.pack(window[OPENED], window[CLOSES], window[USED])
    if index < last or window[UNIT] or granted + peak > 0 then
      packed = packed .. cmsgpack.pack(unit, granted, peak)
    end
  end
  return packed
end

local fixed_window = {
  most = MOST,
  previous_suffix = PREVIOUS,
  closing_time = closing_time,
  set_end = set_end,
  read_beside = read_beside,
  pack = pack,
}

function fixed_window.open(key, quota, now)
  local outer = stored.numbers(key, MOST, USED)
  if not outer then
    return nil
  end
  local windows = {}
  local counter = { key = key, quota = quota, now = now, windows = windows, used = 0, granted = 0, changed = false }
  local closes = outer[OPENED] and closing_time(quota, outer)
  if closes and now < closes and closes <= outer[CLOSES] and outer[OPENED] <= now then
    windows[1], counter.own, counter.closes = outer, 1, closes
    counter.used, counter.granted = outer[USED], quota.calendar and outer[GRANTED] or 0
    return counter
  end

  local inner = closes and read_beside(key .. INNER) or {}
  counter.is_whole, counter.had_inner = true, inner[1] ~= nil
  if closes and is_ahead(outer, quota, now) then
    outer[OPENED], inner = now, {}
    windows[1], counter.changed = set_end(outer, quota), true
  elseif closes and now < outer[CLOSES] then
    windows[1] = outer
  elseif closes then
    counter.closed = quota.calendar and is_of_unit(outer, quota.calendar[1]) and outer
    counter.changed = not counter.closed or counter.had_inner
  end
  for _, window in ipairs(inner) do
    -- One that opened before `outer` did is left from before a reset.
    if window[OPENED] > outer[OPENED] then
      local is_open = now < window[CLOSES] and not is_ahead(window, quota, now)
      windows[#windows + 1], counter.changed = is_open and window or nil, counter.changed or not is_open
    end
  end
  for index, window in ipairs(windows) do
    closes = closing_time(quota, window)
    if now < closes then
      counter.own, counter.closes = index, closes
      counter.used, counter.granted = window[USED], quota.calendar and window[GRANTED] or 0
      counter.changed = (closes > window[CLOSES] and set_end(window, quota) and true) or counter.changed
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
    local is_first, closed = not windows[1], counter.closed
    local window = { is_first and served or counter.now, 0, 0 }
    set_end(window, counter.quota, is_first and closed and closed[CLOSES])
    counter.own, counter.closes = math.min(#windows + 1, MAX_WINDOWS), window[CLOSES]
    windows[counter.own] = window
  end
  for index = 1, counter.own do
    windows[index][USED] = math.min(windows[index][USED] + cost, WRAP)
  end
  counter.used, counter.changed = counter.used + cost, true
  local opened = windows[counter.own][OPENED]
  return opened, opened - windows[1][OPENED]
end

-- The first key lasts as long as any window, since the second is found only by way of it. A calendar sets
-- the expiry of a window of three numbers anew, as that may have been written without the extra period.
-- So one that an inner window outlasts gets all six.
function fixed_window.save(counter)
  local key, windows, quota = counter.key, counter.windows, counter.quota
  if not counter.changed then
    return
  elseif not counter.is_whole and (windows[1][UNIT] or not quota.calendar) then
    redis.call('SET', key, pack(windows, 1, 1), 'KEEPTTL')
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
    -- A report is not worth a failed request, so this one is left out while its slot moves.
    if counter.closed then
      redis.pcall('SET', key .. PREVIOUS, pack({ counter.closed }, 1, 1), 'PXAT', string.format('%d', last))
    end
    windows[1][UNIT] = windows[1][UNIT] or (last > windows[1][CLOSES] and 0 or nil)
    local expires = last + (quota.calendar and quota.period or 0)
    redis.call('SET', key, pack(windows, 1, 1), 'PXAT', string.format('%d', expires))
  elseif not counter.closed then
    redis.call('DEL', key)
  end
end

function fixed_window.refund(key, quota, _, amount, time, mark)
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

  local outer = stored.numbers(key, MOST, USED)
  if outer and outer[OPENED] then
    lower(key, { outer })
    lower(key .. INNER, mark > 0 and read_beside(key .. INNER) or {})
    lower(key .. PREVIOUS, quota.calendar and time < outer[OPENED] and read_beside(key .. PREVIOUS) or {})
  end
end

return fixed_window
