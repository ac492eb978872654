-- Where a calendar's windows end.
--
-- Arguments: calendar  a list: the unit (1 minute, 2 hour, 3 day, 4 week from Monday, 5 month, 6 year), and
--                      its flags (1 notifies, 2 cuts costs). One that is a client's own goes on with the day
--                      on which a month starts, and with its zone's rule, as src/algorithm/zone.rs describes that.
--            time      milliseconds since the epoch
--            closed    if given, when the window before this one closed
-- Returns    the first boundary after that time, and not too soon after `closed`.
--
-- Days count from 1 January 1970, a Thursday, and months from January of the year 0.

local MINUTE, HOUR, DAY = 60000, 3600000, 86400000
local DAYS, WEEKS, MONTHS = 3, 4, 5
local RENEWS, SINCE, EARLIER, STANDARD, SUMMER, START, END = 3, 4, 5, 6, 7, 8, 12

local function first_day_of(month)
  -- In a year that starts in March, the leap day comes last.
  local floor, since_march = math.floor, (month - 2) % 12
  local year = (month - 2 - since_march) / 12
  local leap_days = floor(year / 4) - floor(year / 100) + floor(year / 400)
  return 365 * year + leap_days + floor((153 * since_march + 2) / 5) - 719468
end

local function month_of(day)
  -- 400 years have 146,097 days.
  local month = 1970 * 12 + math.floor(day * 4800 / 146097) + 1
  while first_day_of(month) > day do
    month = month - 1
  end
  return month
end

local function offset(calendar, time)
  if not calendar[SINCE] then
    return 0
  elseif time < calendar[SINCE] * MINUTE then
    return calendar[EARLIER] * MINUTE
  elseif calendar[STANDARD] == calendar[SUMMER] then
    return calendar[STANDARD] * MINUTE
  end
  local this_month = month_of(math.floor(time / DAY))
  local function has_changed(month, week, weekday, minutes)
    month = this_month - this_month % 12 + month
    local first = first_day_of(month - 1)
    local day = first + (weekday - first - 4) % 7 + 7 * (week - 1)
    return time >= (day < first_day_of(month) and day or day - 7) * DAY + minutes * MINUTE
  end
  local is_between = has_changed(unpack(calendar, START)) ~= has_changed(unpack(calendar, END))
  -- In the south, summer time ends in an earlier month than it starts.
  return calendar[is_between == (calendar[START] < calendar[END]) and SUMMER or STANDARD] * MINUTE
end

return function(calendar, time, closed)
  local unit = calendar[1]
  if closed then
    -- `Unit::shortest` in src/algorithm/calendar.rs gives the reason.
    time = math.max(time, closed + select(unit, 30000, 55 * MINUTE, 22 * HOUR, 6 * DAY, 27 * DAY, 364 * DAY) - 1)
  end
  local clock = time + offset(calendar, time)
  if unit < DAYS then
    local length = select(unit, MINUTE, HOUR)
    return time + length - clock % length
  end

  local today = (clock - clock % DAY) / DAY
  local day = today + 1
  if unit == WEEKS then
    day = today + 7 - (today + 3) % 7
  elseif unit == MONTHS then
    local month, renews = month_of(today), calendar[RENEWS] or 1
    repeat
      day = first_day_of(month) + renews - 1
      month = month + 1
      day = renews > 28 and math.min(day, first_day_of(month) - 1) or day
    until day > today
  elseif unit > MONTHS then
    local month = month_of(today)
    day = first_day_of(month - month % 12 + 12)
  end

  -- The first of two midnights, or the moment at which the clocks skip it.
  local midnight = day * DAY
  if not calendar[SINCE] then
    return midnight
  end
  local by_old_offset = midnight - offset(calendar, midnight - DAY)
  local ahead = offset(calendar, by_old_offset)
  return offset(calendar, midnight - ahead) == ahead and midnight - ahead or by_old_offset
end
