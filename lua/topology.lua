-- A script of its own, which reads a Cluster's slot map. redis_proxy passes on no CLUSTER command,
-- but it does pass on a script.

if redis.VALKEY_VERSION == '8.0.0' then
  return redis.error_reply('ERR CLUSTER SLOTS in a script would crash Valkey 8.0.0')
end
return redis.call('CLUSTER', 'SLOTS')
