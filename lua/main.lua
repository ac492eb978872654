-- The entry point. src/store/redis/script.rs joins this folder's files into one script, and gives
-- it `require`. src/store/redis/wire.rs writes the arguments and reads the reply.
--
-- All times are in milliseconds. Lua's numbers are doubles, which are exact up to 2^53, and
-- `tostring` keeps only 14 digits, so numbers go to Redis through string.format.
--
-- KEYS     the distinct counters of this call.
-- ARGV[1]  a MessagePack array of integers:
--            the operation: 1 decide, 2 inspect (decide, but write nothing), 3 refund
--            the number of quotas, and for each: algorithm, limit, period, capacity, calendar
--            the work, as decide.lua and refund.lua describe it
-- Returns  a MessagePack array of integers.
--
-- The work refers to keys and quotas by their positions, from 1. A quota has these fields:
--   algorithm  the module of that position in ALGORITHMS
--   limit      permits in one period
--   period     its length; on a calendar, the longest that the unit can be
--   capacity   the most that a counter can hold: the limit, the burst, or the queue plus one
--   calendar   0, or a unit of calendar.lua

local DECIDE, REFUND = 1, 3
local ALGORITHMS = { 'sliding_window', 'fixed_window', 'token_bucket', 'leaky_bucket' }

local input = cmsgpack.unpack(ARGV[1])
local now = require('clock')

local quotas, at = {}, 3
for index = 1, input[2] do
  quotas[index] = {
    algorithm = require(ALGORITHMS[input[at]]),
    limit = input[at + 1],
    period = input[at + 2],
    capacity = input[at + 3],
    calendar = input[at + 4],
  }
  at = at + 5
end

if input[1] == REFUND then
  require('refund')(input, at, quotas, now)
  return cmsgpack.pack({})
end
return cmsgpack.pack(require('decide')(input, at, quotas, now, input[1] == DECIDE))
