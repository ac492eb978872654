-- The fixed window, on a period or on the calendar.
--
-- The key is a string of MessagePack integers: opened, closes, used.
--
-- A counter has these fields:
--   key, quota, now  as given to `open`
--   opened           when the window's first request came; nil if there is no key
--   closes           when the window ends under this quota, which the stored end may not be
--   used             the cost charged in the window; 0 once it has closed
--   changed          whether `save` has anything to write
--
-- A receipt's time is `opened`, so a refund never lowers a later window.

local stored = require('stored')

local MOST = { stored.MAX_TIME, stored.MAX_TIME, 2 ^ 52 }

local function closing_time(quota, opened)
  if quota.calendar > 0 then
    return require('calendar')(quota.calendar, opened)
  end
  return opened + quota.period
end

local function write(key, opened, closes, used)
  redis.call('SET', key, cmsgpack.pack(opened, closes, used), 'PXAT', string.format('%d', closes))
end

local fixed_window = {}

function fixed_window.open(key, quota, now)
  local numbers = stored.numbers(key, MOST)
  if not numbers then
    return nil
  end
  local opened, stored_closes, used = unpack(numbers)
  local closes = opened and closing_time(quota, opened) or 0
  return {
    key = key,
    quota = quota,
    now = now,
    opened = opened,
    closes = closes,
    used = now < closes and used or 0,
    changed = opened and closes ~= stored_closes,
  }
end

function fixed_window.falls_to(counter)
  return counter.closes
end

function fixed_window.charge(counter, cost)
  if counter.now >= counter.closes then
    counter.opened, counter.closes = counter.now, closing_time(counter.quota, counter.now)
  end
  counter.used, counter.changed = counter.used + cost, true
  return counter.opened
end

function fixed_window.save(counter)
  if counter.changed and counter.now >= counter.closes then
    redis.call('DEL', counter.key) -- A shorter period has closed the window.
  elseif counter.changed then
    write(counter.key, counter.opened, counter.closes, counter.used)
  end
end

function fixed_window.refund(key, _, _, cost, receipt_time)
  local opened, closes, used = unpack(stored.numbers(key, MOST) or {})
  if opened == receipt_time and closes > opened then
    write(key, opened, closes, math.max(0, used - cost))
  end
end

return fixed_window
