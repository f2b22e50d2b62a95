-- Stores an event's id in its bucket. Returns 1 if the event is new, or 0 if another call has stored it already.
-- KEYS: the bucket. ARGV: the event; this call's score; the least score that has not expired;
-- how long the key must live, in ms.
local score = tonumber(redis.call('ZSCORE', KEYS[1], ARGV[1]))
if score and score >= tonumber(ARGV[3]) then
  return score == tonumber(ARGV[2]) and 1 or 0
end
redis.call('ZADD', KEYS[1], ARGV[2], ARGV[1])
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', '(' .. ARGV[3])
if redis.call('PTTL', KEYS[1]) < tonumber(ARGV[4]) then
  redis.call('PEXPIRE', KEYS[1], ARGV[4])
end
return 1
