-- Redis's clock, in milliseconds. Tests replace this file, so production cannot set the time.

local time = redis.call('TIME')
return time[1] * 1000 + math.floor(time[2] / 1000)
