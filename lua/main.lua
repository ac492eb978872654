-- The entry point. src/store/redis/script.rs joins this folder's files into one script, and gives
-- it `require`. src/store/redis/wire.rs writes the arguments and reads the reply.
--
-- All times are in milliseconds. Lua's numbers are doubles, which are exact up to 2^53, and
-- `tostring` keeps only 14 digits, so numbers go to Redis through string.format.
--
-- KEYS     the distinct counters of this call. One whose quota has bans is followed by its ban's key.
-- ARGV[1]  a MessagePack array of integers:
--            the operation: 1 decide, 2 inspect (decide, but write nothing), 3 amend
--            the time after which nobody waits for the call, or 0
--            the number of quotas, and for each: algorithm, limit, period, capacity, calendar,
--              the number of bans, and their lengths
--            the work, as decide.lua and amend.lua describe it
-- Returns  a MessagePack array of integers, or only the time if the call has come too late to run.
--
-- The work refers to keys and quotas by their positions, from 1. A quota has these fields:
--   algorithm  the module of that position in ALGORITHMS
--   limit      permits in one period
--   period     its length; on a calendar, the longest that the unit can be; in flight, expire_after
--   capacity   the most that a counter can hold: the limit, the burst, or the queue plus one
--   calendar   0, or a unit of calendar.lua
--   bans       the lengths of the first ban, the second and so on; false for a rule without

local DECIDE, AMEND = 1, 3
local ALGORITHMS = { 'sliding_window', 'fixed_window', 'token_bucket', 'leaky_bucket', 'in_flight' }

local input = cmsgpack.unpack(ARGV[1])
local now = require('clock')

-- A frozen Redis runs what is in its sockets when it wakes, and nobody could refund those charges.
if input[2] > 0 and now > input[2] then
  return now
end

local quotas, at = {}, 4
for index = 1, input[3] do
  local last = at + 5 + input[at + 5]
  quotas[index] = {
    algorithm = require(ALGORITHMS[input[at]]),
    limit = input[at + 1],
    period = input[at + 2],
    capacity = input[at + 3],
    calendar = input[at + 4],
    bans = last > at + 5 and { unpack(input, at + 6, last) },
  }
  at = last + 1
end

if input[1] == AMEND then
  require('amend')(input, at, quotas, now)
  return cmsgpack.pack({})
end
return cmsgpack.pack(require('decide')(input, at, quotas, now, input[1] == DECIDE))
