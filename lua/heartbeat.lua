-- A script of its own, by which each Envoy says that it is alive.
--
-- KEYS[1]  a sorted set: each Envoy's id, with the time of its last heartbeat
-- ARGV[1]  this Envoy's id
-- Returns  how many Envoys have lately sent one.

local LIFE = 10

local now = tonumber(redis.call('TIME')[1])
redis.call('ZADD', KEYS[1], now, ARGV[1])
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now - LIFE)
-- What is ahead of the clock would stay until that had caught up.
redis.call('ZREMRANGEBYSCORE', KEYS[1], now + LIFE, '+inf')
redis.call('PEXPIREAT', KEYS[1], string.format('%d', 1000 * (now + LIFE)))
return redis.call('ZCARD', KEYS[1])
