-- The entry point. src/store/redis/script.rs joins this folder's files into one script, and gives
-- it `require`. src/store/redis/wire.rs writes the arguments and reads the reply.
--
-- All times are in milliseconds. Lua's numbers are doubles, which are exact up to 2^53, and
-- `tostring` keeps only 14 digits, so text is made of numbers with string.format.
--
-- Redis keeps nothing from one call to the next. Each function, each local that a function shares and
-- each table is made anew, and a few of them cost as much as a command. So what a usual decision needs
-- has few, and the rest is in modules that are required only where they are used.
--
-- KEYS     the distinct counters of this call. One whose quota has bans is followed by its ban's key, and
--          one that tenants share by the key of their shares.
-- ARGV     last, MessagePack integers, in an array only if there are too many for Lua's stack:
--            the operation: 1 decide, 2 inspect (decide, but write nothing), 3 amend
--            the time after which nobody waits for the call, or 0
--            the number of quotas, and for each: algorithm, limit, period, capacity, how many numbers its
--              calendar has, the number of bans, their lengths, and the calendar's numbers
--            the work, as decide.lua and amend.lua describe it
--          before those, only if some counter is shared, a MessagePack map: at the position in those integers of
--          each key that the work names for a tenant, that tenant's name, and at the next position its weight
-- Returns  a MessagePack array of integers, or only the time if the call has come too late to run.
--
-- The work refers to keys and quotas by their positions, from 1. A quota has these fields:
--   algorithm  the module of that position in the list below
--   limit      permits in one period
--   period     its length; on a calendar, the longest that the unit can be; in flight, expire_after
--   capacity   the most that a counter can hold: the limit and its overage, the burst, or the queue plus one
--   calendar   the list that calendar.lua describes; false for a rule without
--   notifies   whether its windows keep their peak, as plan.lua describes that
--   bans       the lengths of the first ban, the second and so on; false for a rule without

local DECIDE, AMEND = 1, 3
local SLIDING_WINDOW = 1
local CHARGE, CHARGE_OR_BAN = 1, 3

local tenants = ARGV[2] and cmsgpack.unpack(ARGV[1])
local input = { cmsgpack.unpack(ARGV[tenants and 2 or 1]) }
if not input[2] then
  input = input[1]
end
local now = require('clock')

-- A frozen Redis runs what is in its sockets when it wakes, and nobody could refund those charges.
if input[2] > 0 and now > input[2] then
  return now
end

-- The table has room for a lone request, since growing one costs more than making it.
local output, decided = { nil, nil, nil, nil, nil }, 0

-- Requests for a key each, under one sliding window without bans, take a shortcut for as long as it serves.
-- The head and such a quota are 9 numbers, and a request with one check is 5.
local is_one_window = input[3] == 1 and input[4] == SLIDING_WINDOW and input[9] == 0
if is_one_window and not tenants and input[1] == DECIDE and #input == 9 + 5 * #KEYS then
  local shortcut = require('sliding_shortcut')
  local limit, period = input[7], input[6]
  for at = 10, #input, 5 do
    local intent, checks, cost = input[at], input[at + 1], input[at + 4]
    if (intent ~= CHARGE and intent ~= CHARGE_OR_BAN) or checks ~= 1 or cost == 0 then
      break
    end
    local used, reset = shortcut(KEYS[input[at + 2]], limit, period, cost, now)
    if not used then
      break
    end
    local size = 5 * decided
    output[size + 1] = 1
    output[size + 2] = used
    output[size + 3] = reset
    output[size + 4] = now
    output[size + 5] = 0
    decided = decided + 1
  end
  if decided == #KEYS then
    return cmsgpack.pack(output)
  end
end

local quotas, at = { false }, 4
for index = 1, input[3] do
  local last_ban = at + 5 + input[at + 5]
  local last = last_ban + input[at + 4]
  local name = select(input[at], 'sliding_window', 'fixed_window', 'token_bucket', 'leaky_bucket', 'in_flight')
  quotas[index] = {
    algorithm = require(name),
    limit = input[at + 1],
    period = input[at + 2],
    capacity = input[at + 3],
    calendar = last > last_ban and { unpack(input, last_ban + 1, last) },
    notifies = last > last_ban and input[last_ban + 2] % 2 == 1,
    bans = last_ban > at + 5 and { unpack(input, at + 6, last_ban) },
  }
  at = last + 1
end

if input[1] == AMEND then
  require('amend')(input, at, quotas, tenants, now, output)
else
  require('decide')(input, at + 5 * decided, quotas, tenants, now, input[1] == DECIDE, output)
end
return cmsgpack.pack(output)
