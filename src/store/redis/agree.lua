-- Returns the number of buckets that each window has in one partition. The first node to ask decides.
-- KEYS: one for each window. ARGV: the number proposed, then each key's time to live.
local buckets = {}
for k, key in ipairs(KEYS) do
  local agreed = redis.call('GET', key)
  if not agreed then
    agreed = ARGV[1]
    redis.call('SET', key, agreed, 'EX', ARGV[k + 1])
  end
  buckets[k] = tonumber(agreed)
end
return buckets
