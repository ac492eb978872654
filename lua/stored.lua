-- Reads keys that anybody may have written to.
--
-- An error would fail every request of the call, and Redis rolls nothing back. So a key that is not
-- a counter is found out when it is read, and fails only its own requests.

local stored = {}

-- Whether a value is a whole number from 0 to `most`.
function stored.is_whole(value, most)
  return type(value) == 'number' and value >= 0 and value <= most and value % 1 == 0
end

-- Raises an error that redis.pcall has returned, unless the key has another type. Others are not the key's.
function stored.check_error(reply)
  if not reply.err:find('^WRONGTYPE') then
    error(reply)
  end
end

-- A command's reply, or nil if the key has another type.
function stored.call(...)
  local reply = redis.pcall(...)
  if type(reply) ~= 'table' or not reply.err then
    return reply
  end
  stored.check_error(reply)
end

-- A string key's MessagePack integers, one for each of `most` and none above it. An empty list if
-- there is no key, and nil if it holds anything else. With `least`, that many are enough.
function stored.numbers(key, most, least)
  local packed = stored.call('GET', key)
  if packed == false then
    return {}
  elseif not packed or #packed > 9 * #most then
    return nil
  end
  local numbers = { pcall(cmsgpack.unpack, packed) }
  if not table.remove(numbers, 1) or numbers[#most + 1] ~= nil then
    return nil
  end
  for index = 1, least and math.max(least, table.maxn(numbers)) or #most do
    if not stored.is_whole(numbers[index], most[index] or -1) then
      return nil
    end
  end
  return numbers
end

return stored
