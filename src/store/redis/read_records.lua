-- Returns the values of some strings, as MGET would, and needs no further right in Redis's ACL.
-- KEYS: the strings.
local values = {}
-- for each key
if $n <= #KEYS then
  values[$n] = redis.call('GET', KEYS[$n])
end
-- end for
return values
