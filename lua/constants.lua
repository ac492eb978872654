--# selene: allow(incorrect_standard_library_use)
-- Numbers that every file may use. build/script.rs puts in their values, and redis.yml names them for selene.

-- No time of a real counter is later (the year 10889), which also keeps the calendar's loops short.
MAX_TIME = 2 ^ 48

-- A counter whose time is further ahead than this, and a window also by more than its period, shows that
-- the clock was set back. It is moved back too, or it would stand still until the clock had caught up.
MAX_LAG = 1000

-- Running totals wrap here, which keeps them exact.
WRAP = 2 ^ 52

-- Stands for a member that is not a number. It is not whole, and compares as false with anything.
NAN = 0 / 0

-- Above this limit, a sliding window's period is cut into this many slices, and the charges of one share an entry.
WINDOW_SLICES = 120

-- Above 128 members, Redis switches a sorted set to an encoding eight times as large, and never switches back.
MAX_MEMBERS = 127

-- Redis writes out a number faster than string.format does. But early versions of 7.2 give an exponent to one
-- that ends in many zeros, which only a score may have. So a multiple of this goes to it as text.
ROUND = 1e6

-- The largest limit, and the most that can be granted on top of one.
MAX_COUNT = 1e12

-- The places of a fixed window's numbers, which fixed_window.lua describes, and how many windows a counter has.
OPENED, CLOSES, USED, UNIT, GRANTED, PEAK = 1, 2, 3, 4, 5, 6
MAX_WINDOWS = 4

-- The highest share that `notify` can have, in percent.
MAX_PEAK = 1000

-- The places of a tenant's numbers, which share_entry.lua describes, and the slices of a period in those.
WEIGHT, COST, SLICE, FROM, UNTIL, ROUNDING, NEWEST, LEAVING = 1, 2, 3, 4, 5, 6, 7, 17
SHARE_SLICES = 10

-- How many tenants of one counter have an entry of their own.
MAX_TENANTS = 64
