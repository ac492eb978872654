-- Works out the level of a table of shares.lua from all of its entries, and keeps those few.

local entries_of = require('share_entry')

-- How many tenants join the pool when a newcomer has found no entry.
local EVICTED = 16
-- The headroom is at least this part of the limit.
local HEADROOM = 40

local function demand_of(shares, entry, now)
  local usage, period = entries_of.usage_of(entry), shares.period
  if entry[UNTIL] <= now - period then
    return usage
  end
  return usage + math.ceil(entries_of.share_of(shares, entry[WEIGHT]) * entries_of.blocked_for(entry, period, now) / period)
end

local function drop(shares, name)
  shares.entries[name], shares.changed[name] = false, true
end

-- Reads them, and drops those that no longer count. Returns the others by name, without the pool.
local function active_tenants(shares, now)
  local entries, active, count = shares.entries, {}, 0
  local fields = shares.is_whole and {} or redis.call('HGETALL', shares.key)
  for at = 1, #fields, 2 do
    if entries[fields[at]] == nil then
      entries[fields[at]] = entries_of.parse(fields[at + 1])
    end
  end
  shares.is_whole = true
  for name, entry in pairs(entries) do
    if entry then
      entries_of.age_to(entry, shares.slice)
      local has_claim = entry[UNTIL] + shares.period > now and entry[UNTIL] < now + 2 * shares.period + 3 * MAX_LAG
      if not has_claim and math.max(unpack(entry, NEWEST, LEAVING)) == 0 then
        drop(shares, name)
      elseif name ~= '*' then
        active[name], count = entry, count + 1
      end
    end
  end
  return active, count
end

-- By their rates, since a newcomer has had less time to use anything. Returns how many have gone.
local function evict_smallest(shares, active, now)
  local rates, sorted, count = {}, {}, 0
  for name, entry in pairs(active) do
    local oldest = LEAVING
    while oldest > NEWEST and entry[oldest] == 0 do
      oldest = oldest - 1
    end
    rates[name] = demand_of(shares, entry, now) / math.max(entry[WEIGHT], 1) / (oldest - NEWEST + 1)
    sorted[#sorted + 1] = rates[name]
  end
  table.sort(sorted)
  local pool = shares.entries['*'] or { 0, 0, shares.slice, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0 }
  shares.entries['*'] = pool
  for name, entry in pairs(active) do
    if rates[name] <= sorted[EVICTED] then
      for at = NEWEST, LEAVING do
        if entry[at] > 0 then
          pool[at] = math.min(pool[at] + entry[at], MAX_COUNT)
        end
      end
      drop(shares, name)
      active[name], count = nil, count + 1
    end
  end
  return count
end

-- Raises the level until the demands that it does not meet have all that the others leave. If it meets them all,
-- it lets any tenant have what is left.
local function fill(room_for_all, demands, weights, all)
  local level, unmet = 0, math.huge
  while true do
    local room, left = room_for_all, all
    for at = 1, #demands do
      if demands[at] / weights[at] <= level then
        room, left = room - demands[at], left - weights[at]
      end
    end
    if left == 0 then
      level = room
      for at = 1, #demands do
        level = math.max(level, (demands[at] + room) / weights[at])
      end
      return level
    elseif left >= unmet then
      return level
    end
    level, unmet = room / left, left
  end
end

return function(shares, limit, now)
  local active, count = active_tenants(shares, now)
  if shares.tenants > MAX_TENANTS and count >= MAX_TENANTS then
    count = count - evict_smallest(shares, active, now)
  end
  local demands, weights, costs, all, size, headroom = {}, {}, {}, 0, 0, 0
  for _, entry in pairs(active) do
    size = size + 1
    demands[size], weights[size], costs[size] = demand_of(shares, entry, now), math.max(entry[WEIGHT], 1), entry[COST]
    all = all + weights[size]
  end
  -- The pool weighs as much as all others together, so made-up tenants get half of the limit at most from it.
  local pool = shares.entries['*']
  if pool then
    pool[WEIGHT], shares.changed['*'], size = math.max(all, 1), true, size + 1
    demands[size], weights[size], costs[size] = demand_of(shares, pool, now), pool[WEIGHT], pool[COST]
    all = all + pool[WEIGHT]
  end
  -- A modest tenant wants clearly less than it would get if all wanted more. The headroom holds one more of
  -- its requests, as far as that would.
  for at = 1, size > 1 and size or 0 do
    local least = limit * weights[at] / all
    if demands[at] < 0.9 * least then
      headroom = math.max(headroom, math.min(costs[at], least - demands[at]), limit / HEADROOM)
    end
  end
  headroom = math.floor(headroom)
  shares.level, shares.headroom, shares.tenants = fill(limit - headroom, demands, weights, all), headroom, count
  shares.limit, shares.divided_at, shares.spent_since, shares.asked_since, shares.is_divided = limit, now, 0, 0, true
end
