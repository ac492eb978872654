-- Returns the time on Redis's clock, in milliseconds since the epoch.
--
-- Tests need to set the time. They replace this file, so that the real script has no argument by
-- which a caller could.

local time = redis.call('TIME')
local millis = time[2] / 1000
return time[1] * 1000 + (millis - millis % 1)
