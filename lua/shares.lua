-- Divides a sliding window's limit among its tenants, max-min by weight. The window alone keeps their sum
-- within the limit, so what is here may be approximate.
--
-- A tenant is admitted while its usage is below its share, which is its weight times the level. The level is
-- that at which the tenants' demands fill the limit. A demand is what a tenant has used in the last period, and its
-- share for the part of that in which it was being refused. That part is not measured in refusals: a worker repeats
-- those without asking, and a client that obeys Retry-After gets only one.
--
-- Usage is kept in slices of the period, and a slice stops counting against its tenant when it starts to leave
-- the window. So the slices never refuse a tenant below its share. What a tenant at its share gets early is bounded
-- by the headroom, which it must leave free in the window for the modest ones.
--
-- The key is a hash, which docs/redis-keys.md describes. Its head is in the field `=`, and the pool, which is the
-- entry of all tenants that have none, in `*`. In memory a table has:
--   entries   by name, those that were read; false for one that does not exist
--   changed   the names of those to be written or deleted
--   is_whole  whether there are no others to be read
--   slice     the number of the present one
-- for the tenant that was last read:
--   size, used  of its share
--   kept        the headroom that it must leave
--   reset       the time until it has more of its share, or until a charge would come back if it has used none
--   pooled      1 if those are the pool's, else 0
-- and the head's numbers:
--   limit, period, divided_at, level, headroom  of the last division
--   spent_since, asked_since                    that; the requests are counted up to 255
--   tenants   how many have entries; one more once a newcomer has had to join the pool
--
-- Arguments: now  the time
-- Returns    the tables of one call, which reads and writes each once.

local entries_of = require('share_entry')

-- The limit is divided again after this part of the period, or of the limit.
local DIVISIONS = 16
-- A division reads every entry, so it also waits for two requests for each past these, or for half a period.
local FREE_ENTRIES = 4
-- It is also divided when the limit is another. That can differ from one request to the next, so this much time must have passed.
local LEAST_AGE = 100
local HEAD_BYTES = 40
local head_format = '<I6I6I6I6BdI6B'

local function get(shares, name)
  local entry = shares.entries[name]
  if entry == nil then
    entry = not shares.is_whole and entries_of.parse(redis.call('HGET', shares.key, name))
    shares.entries[name] = entry
  end
  if entry and entry[SLICE] ~= shares.slice then
    entries_of.age_to(entry, shares.slice)
  end
  return entry
end

-- The entry that a tenant has or would get, its name, and its weight.
local function place_of(shares, name, weight)
  local entry = get(shares, name)
  if entry or shares.tenants < MAX_TENANTS then
    return entry, name, weight
  end
  entry = get(shares, '*')
  return entry, '*', entry and entry[WEIGHT] or weight
end

-- The entry to be changed for a tenant.
local function own(shares, tenant, given_weight)
  local entry, name, weight = place_of(shares, tenant, given_weight)
  if name == '*' or not entry then
    shares.tenants = name == '*' and MAX_TENANTS + 1 or shares.tenants + 1
    entry = entry or { weight, 0, shares.slice, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0 }
    shares.entries[name] = entry
  end
  entry[WEIGHT], shares.changed[name] = weight, true
  shares.asked_since = shares.asked_since < 255 and shares.asked_since + 1 or 255
  return entry
end

-- Nil if the key holds something else.
local function read_head(key, tenant)
  local found = redis.pcall('HMGET', key, '=', tenant)
  if found.err then
    return require('stored').check_error(found)
  end
  local head = found[1]
  local limit, period, divided_at, spent_since, asked_since, level, headroom, tenants = 0, 0, 0, 0, 0, 0, 0, 0
  if head and #head == HEAD_BYTES then
    limit, period, divided_at, spent_since, asked_since, level, headroom, tenants = struct.unpack(head_format, head)
  elseif redis.call('PTTL', key) ~= -2 then
    return nil
  end
  return {
    key = key,
    is_stored = head,
    entries = { [tenant] = entries_of.parse(found[2]) },
    changed = {},
    slice = 0,
    size = 0,
    used = 0,
    kept = 0,
    reset = 0,
    pooled = 0,
    limit = limit,
    period = period,
    divided_at = divided_at,
    spent_since = spent_since,
    asked_since = asked_since,
    level = level,
    headroom = headroom,
    tenants = tenants,
  }
end

local function write(shares)
  local key, entries = shares.key, shares.entries
  if not shares.is_divided and not next(shares.changed) then
    return
  end
  local is_empty = shares.tenants == 0 and not get(shares, '*')
  if shares.is_stored and (is_empty or shares.is_stale) then
    redis.call('DEL', key)
  end
  if is_empty then
    return
  end
  local size, fields, gone = 2, { '=', false, false, false }, nil
  fields[2] = struct.pack(head_format, shares.limit, shares.period, shares.divided_at, shares.spent_since,
    shares.asked_since, shares.level, shares.headroom, shares.tenants)
  for name in pairs(shares.changed) do
    if entries[name] then
      fields[size + 1], fields[size + 2], size = name, struct.pack(entries_of.format, unpack(entries[name])), size + 2
    else
      gone = gone or {}
      gone[#gone + 1] = name
    end
  end
  redis.call('HSET', key, unpack(fields, 1, size))
  if gone then
    redis.call('HDEL', key, unpack(gone))
  end
  if shares.is_divided then
    -- A refusal lasts a period and a second at most, and counts for a period more.
    redis.call('PEXPIREAT', key, string.format('%d', shares.divided_at + 3 * shares.period + 1000))
  end
end

return function(now)
  local tables = {}

  -- The table of a counter's key, with its limit divided again if that is due. Nil if its key holds something else,
  -- and for an amendment from under another period, which must not end the table.
  local function open(key, quota, tenant, amends)
    local shares, limit, period = tables[key], quota.limit, quota.period
    if not shares then
      shares = read_head(key .. ':shares', tenant)
      tables[key] = shares
      if not shares then
        return nil
      end
    end
    if amends and shares.period ~= period and shares.period > 0 then
      return nil
    elseif shares.period ~= period or shares.divided_at > now + MAX_LAG then
      shares.entries, shares.changed, shares.is_whole, shares.is_stale = {}, {}, true, true
      shares.period, shares.divided_at, shares.tenants = period, 0, 0
    end
    local time = now > shares.divided_at and now or shares.divided_at
    local slice = time * SHARE_SLICES / period
    shares.slice = slice - slice % 1
    local age = now - shares.divided_at
    local is_due = (age * DIVISIONS >= period or shares.spent_since * DIVISIONS >= limit)
      and (shares.asked_since >= 2 * (shares.tenants - FREE_ENTRIES) or age * 2 >= period)
    if is_due or (shares.limit ~= limit and age >= LEAST_AGE) or (shares.tenants == 0 and not get(shares, '*')) then
      require('shares_division')(shares, limit, time)
    end
    return shares
  end

  -- Sets the fields of the table that speak of this tenant, before this cost is charged.
  local function read(shares, tenant, given_weight, cost)
    local entry, name, weight = place_of(shares, tenant, given_weight)
    local share, usage, used, slice = entries_of.share_of(shares, weight), 0, 0, shares.slice
    if entry then
      usage, used = entries_of.usage_of(entry)
      slice = entry[SLICE]
      -- The slice that must leave is the one in which the usage, counted from now backwards, reaches this.
      local short = used < share and used or share
      for at = NEWEST, LEAVING - 1 do
        short = short - entry[at]
        if short <= 0 then
          break
        end
        slice = slice - 1
      end
    end
    local leaves = (slice + SHARE_SLICES) * shares.period
    shares.pooled = name == '*' and 1 or 0
    local is_at_share = usage + (cost > 0 and cost or 1) > share
    shares.size, shares.used, shares.kept = share, used, is_at_share and shares.headroom or 0
    shares.reset = (leaves + -leaves % SHARE_SLICES) / SHARE_SLICES - now
  end

  -- Adds to the slice of that time, or takes from it.
  local function add(entry, amount, time, period)
    local slice = time * SHARE_SLICES / period
    local at = NEWEST + entry[SLICE] - (slice - slice % 1)
    at = at > NEWEST and at or NEWEST
    if at <= LEAVING then
      local count = entry[at] + amount
      entry[at] = count > MAX_COUNT and MAX_COUNT or count > 0 and count or 0
    end
  end

  -- For a request that is admitted now, or for usage that was served `age` ago.
  local function charge(shares, tenant, weight, cost, age)
    local entry, spent = own(shares, tenant, weight), shares.spent_since + cost
    add(entry, cost, now - (age or 0), shares.period)
    if not age then
      -- One that is back before its Retry-After would have been back once it had room, if it had wanted that.
      if now < entry[UNTIL] then
        entry[UNTIL] = math.min(now, math.max(entry[UNTIL] - entry[ROUNDING], 0))
      end
      entry[COST], entry[ROUNDING] = cost, 0
    end
    shares.spent_since = spent < MAX_COUNT and spent or MAX_COUNT
  end

  -- A tenant that has lost its entry has taken its usage to the pool.
  local function refund(shares, tenant, amount, time)
    local name = get(shares, tenant) and tenant or '*'
    local entry = get(shares, name)
    if entry then
      add(entry, -amount, time, shares.period)
      shares.changed[name] = true
    end
  end

  -- It counts as being refused until it is next admitted, or its Retry-After is over. The span starts early enough to
  -- hold its earlier ones, and to stand for this cost.
  local function refuse(shares, tenant, weight, cost, wait)
    local entry, period = own(shares, tenant, weight), shares.period
    local share = entries_of.share_of(shares, entry[WEIGHT])
    local of_cost = math.floor(math.min(math.max(cost, 1), share) * period / share)
    wait = math.min(wait, period)
    entry[COST], entry[ROUNDING] = cost, -wait % 1000
    entry[FROM] = now - math.max(entries_of.blocked_for(entry, period, now), of_cost)
    entry[UNTIL] = now + wait + entry[ROUNDING]
  end

  local function save()
    for _, shares in pairs(tables) do
      write(shares)
    end
  end

  return { open = open, read = read, charge = charge, refund = refund, refuse = refuse, save = save }
end
