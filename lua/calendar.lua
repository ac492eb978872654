-- Boundaries of the UTC calendar.
--
-- Arguments: unit  1 minute, 2 hour, 3 day, 4 week (from Monday), 5 month, 6 year
--            time  milliseconds since the epoch
-- Returns    the first boundary after that time.

local DAY = 86400000
local WEEK_UNIT, YEAR_UNIT = 4, 6
local EVEN_UNITS = { 60000, 3600000, DAY }
local DAYS_IN_MONTH = { 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31 }

local function leap_years_before(year)
  return math.floor((year - 1) / 4) - math.floor((year - 1) / 100) + math.floor((year - 1) / 400)
end

local function start_of(year)
  return (365 * (year - 1970) + leap_years_before(year) - leap_years_before(1970)) * DAY
end

return function(unit, time)
  local length = EVEN_UNITS[unit]
  if length then
    return time - time % length + length
  end
  if unit == WEEK_UNIT then
    -- 1 January 1970 came three days after a Monday.
    return time + 7 * DAY - (time + 3 * DAY) % (7 * DAY)
  end

  local year = 1970 + math.floor(time / (366 * DAY))
  while start_of(year + 1) <= time do
    year = year + 1
  end
  if unit == YEAR_UNIT then
    return start_of(year + 1)
  end

  local leap_day = leap_years_before(year + 1) - leap_years_before(year)
  local boundary, month = start_of(year), 0
  while boundary <= time do
    month = month + 1
    boundary = boundary + (DAYS_IN_MONTH[month] + (month == 2 and leap_day or 0)) * DAY
  end
  return boundary
end
