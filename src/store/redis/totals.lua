-- Adds to one page of a tenant's totals, unless this writer has made these additions already.
-- KEYS: the page. ARGV: the writer's field; the sequence number of the additions; the page's time to live in seconds;
-- then each total's field and the amount to add.
if tonumber(redis.call('HGET', KEYS[1], ARGV[1]) or 0) < tonumber(ARGV[2]) then
  redis.call('HSET', KEYS[1], ARGV[1], ARGV[2])
  redis.call('EXPIRE', KEYS[1], ARGV[3])
  for i = 4, #ARGV, 2 do
    redis.call('HINCRBY', KEYS[1], ARGV[i], ARGV[i + 1])
  end
end
return 1
