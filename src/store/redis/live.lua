-- Adds members to one bucket of live audiences, and drops those that have expired.
-- KEYS: the bucket. ARGV: the time now; when the members expire; how long the key must live, all in ms; the members.
for i = 4, #ARGV do
  redis.call('ZADD', KEYS[1], ARGV[2], ARGV[i])
end
if redis.call('PTTL', KEYS[1]) < tonumber(ARGV[3]) then
  redis.call('PEXPIRE', KEYS[1], ARGV[3])
end
-- The removal comes last. A full server refuses a script only at its first write, and would allow a removal.
return redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', ARGV[1])
