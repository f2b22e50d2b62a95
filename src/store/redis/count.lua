-- Reads one device's counts and changes them, in one atomic step. docs/formats.md describes the buckets.
-- KEYS: the size key of each window that the caller has not had confirmed; then the device's bucket for each
-- tenant and window, and its key for each repeat gap.
-- ARGV: the device's field; the change (1, 0 to only read, -1 to refund); the plan; each count's field.
-- The plan holds the number of size keys, and for each the size assumed and a time to live; then, for each bucket,
-- its time to live, its number of counts and their limits, or for a gap its length in ms and 0; then, for each
-- strategy, its number of counts, its group and room if it needs a seat, and its counts' numbers.
-- Returns the counts as they were, a gap's being the ms left of it; or, if an assumed size was wrong, -1 and the sizes.
local device, change, plan = ARGV[1], tonumber(ARGV[2]), ARGV[3]
local ZERO, FULL = 48, 207 -- a count is one byte, from '0' up; what passes FULL goes in a field of its own
local ONLY_CHECKED = 2147483648 -- added to the limit of a count that is checked and not raised
local SEATED = 2147483648 -- added to the number of counts of a strategy that needs a seat

-- The usual claim has one bucket, in a confirmed window, and one strategy. This settles it for a quarter less CPU,
-- unless a cap has no place in the bucket yet, or a count is FULL or only checked. No plan with a gap or a seat has
-- this length.
if change == 1 and #KEYS == 1 and #plan == 8 * #ARGV - 8 then
  local row = redis.call('HMGET', KEYS[1], device, unpack(ARGV, 4))
  local counts, packed, allowed = {}, row[1] or '', true
  for i = 1, #row - 1 do
    local place = tonumber(row[i + 1])
    local byte = place and (string.byte(packed, -place) or ZERO)
    local limit = struct.unpack('>I4', plan, 9 + 4 * i)
    if not byte or byte == ZERO + FULL or limit >= ONLY_CHECKED then
      counts = nil
      break
    end
    counts[i] = byte - ZERO
    allowed = allowed and byte - ZERO < limit
    local before = #packed - place
    if place == 1 and before <= 0 then
      packed = string.char(byte + 1)
    elseif before < 0 then
      packed = '1' .. string.rep('0', -before - 1) .. packed
    else
      packed = string.sub(packed, 1, before) .. string.char(byte + 1) .. string.sub(packed, before + 2)
    end
  end
  if counts then
    if allowed then
      redis.call('HSET', KEYS[1], device, packed)
    end
    return counts
  end
end

local counts, limits, buckets = {}, {}, {}
local total, windows, at = 0, struct.unpack('>I4', plan)

if windows > 0 then
  local sizes, wrong = { -1 }, false
  for k = 1, windows do
    local assumed, ttl
    assumed, ttl, at = struct.unpack('>I4I4', plan, at)
    local size = tonumber(redis.call('GET', KEYS[k]))
    if not size then
      size = assumed
      redis.call('SET', KEYS[k], size, 'EX', ttl)
    end
    sizes[k + 1] = size
    wrong = wrong or size ~= assumed
  end
  if wrong then
    return sizes
  end
end

for k = windows + 1, #KEYS do
  local ttl, size
  ttl, size, at = struct.unpack('>I4I4', plan, at)
  local row = size > 0 and redis.call('HMGET', KEYS[k], device, unpack(ARGV, total + 4, total + size + 3)) or {}
  local packed = row[1] or ''
  buckets[k - windows] = { row, total, size, ttl }
  if size == 0 then
    total = total + 1
    local left = redis.call('PTTL', KEYS[k])
    -- More than its length is left if the gap has since been shortened.
    counts[total], limits[total] = left <= ttl and math.max(left, 0) or 0, 1
  end
  for i = 1, size do
    total = total + 1
    local place = row[i + 1]
    local count = (place and string.byte(packed, -place) or ZERO) - ZERO
    if count == FULL then
      count = count + (redis.call('HGET', KEYS[k], device .. ARGV[total + 3]) or 0)
    end
    counts[total] = count
    limits[total], at = struct.unpack('>I4', plan, at)
  end
end
if change == 0 then
  return counts
end

local changed = {}
if change < 0 then
  for n = 1, total do
    changed[n] = counts[n] > 0
  end
end
local last_group, seated
while at <= #plan do
  local size, n, group, room
  size, at = struct.unpack('>I4', plan, at)
  if size >= SEATED then
    size = size - SEATED
    group, room, at = struct.unpack('>I4I4', plan, at)
    if group ~= last_group then
      last_group, seated = group, 0
    end
  end
  local first, allowed = at, true
  for _ = 1, size do
    n, at = struct.unpack('>I4', plan, at)
    allowed = allowed and counts[n] < limits[n] % ONLY_CHECKED
  end
  if allowed and room then
    allowed = seated < room
    seated = seated + (allowed and 1 or 0)
  end
  while allowed and first < at do
    n, first = struct.unpack('>I4', plan, first)
    changed[n] = limits[n] < ONLY_CHECKED
  end
end

for k = windows + 1, #KEYS do
  local row, offset, size, ttl = unpack(buckets[k - windows])
  local old = row[1] or ''
  local packed = old
  if size == 0 and changed[offset + 1] then
    if change > 0 then
      redis.call('SET', KEYS[k], 1, 'PX', ttl)
    else
      redis.call('DEL', KEYS[k])
    end
  end
  for i = 1, size do
    local n = offset + i
    if changed[n] then
      local place = tonumber(row[i + 1])
      if not place then
        place = redis.call('HINCRBY', KEYS[k], '#', 1)
        redis.call('HSET', KEYS[k], ARGV[n + 3], place)
        if place == 1 then
          redis.call('EXPIRE', KEYS[k], ttl)
        end
      end
      local count = counts[n] + change
      if count > FULL or counts[n] > FULL then
        redis.call('HINCRBY', KEYS[k], device .. ARGV[n + 3], change)
      elseif place > #packed then
        packed = string.char(ZERO + count) .. string.rep('0', place - #packed - 1) .. packed
      else
        local before = #packed - place
        packed = string.sub(packed, 1, before) .. string.char(ZERO + count) .. string.sub(packed, before + 2)
      end
    end
  end
  if packed ~= old then
    redis.call('HSET', KEYS[k], device, packed)
  end
end
return counts
