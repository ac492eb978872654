-- One tenant's entry in the table of shares.lua: a list of its WEIGHT, the COST of its last request, the number of its
-- newest SLICE, the span FROM and UNTIL in which it was being refused, the ROUNDING of its last Retry-After, and
-- its usage in each slice from the NEWEST to the one that is LEAVING.

local ENTRY_BYTES = 96
local format = '<I4I6I6I6I6I2I6I6I6I6I6I6I6I6I6I6I6'

-- False for anything else. A position follows the numbers, and does no harm.
local function parse(packed)
  return packed and #packed == ENTRY_BYTES and { struct.unpack(format, packed) }
end

local function age_to(entry, slice)
  local gap = slice - entry[SLICE]
  if gap > 0 then
    for at = LEAVING, NEWEST, -1 do
      entry[at] = at - gap >= NEWEST and entry[at - gap] or 0
    end
  end
  -- Only the clock's lag puts a real entry ahead.
  if gap > 0 or gap < -SHARE_SLICES then
    entry[SLICE] = slice
  end
end

local function share_of(shares, weight)
  local share = shares.level * weight + 0.5
  return share >= shares.limit and shares.limit or share >= 1 and share - share % 1 or 1
end

-- Within the last period.
local function blocked_for(entry, period, now)
  local from, to = entry[FROM], entry[UNTIL]
  local length = (to < now and to or now) - (from > now - period and from or now - period)
  return length > 0 and length or 0
end

-- Returns its usage over a whole period, for which the leaving slice stands in for the part of the newest that is still
-- to come; and that without the leaving slice.
local function usage_of(entry)
  local used, late = 0, entry[LEAVING] - entry[NEWEST]
  for at = NEWEST, LEAVING - 1 do
    used = used + entry[at]
  end
  return late > 0 and used + late or used, used
end

return {
  format = format,
  parse = parse,
  age_to = age_to,
  share_of = share_of,
  blocked_for = blocked_for,
  usage_of = usage_of,
}
