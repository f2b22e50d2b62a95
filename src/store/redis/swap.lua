-- Changes one field of a hash only if it is as the caller last saw it. An empty value stands for no field.
-- KEYS: the hash. ARGV: the field; the value expected; the new value. Returns 1 if the field has the new value.
local value = redis.call('HGET', KEYS[1], ARGV[1]) or ''
if value ~= ARGV[2] then
  return value == ARGV[3] and 1 or 0 -- the new value may be from an earlier try whose reply was lost
elseif ARGV[3] == '' then
  redis.call('HDEL', KEYS[1], ARGV[1])
else
  redis.call('HSET', KEYS[1], ARGV[1], ARGV[3])
end
return 1
