-- A wrk script that sends a medium's real protobuf, going round a file of devices with one OAID MD5 a line.
--
--   wrk -t1 -c256 -d30s --latency -s loadtest/devices.lua http://127.0.0.1:8080/rta/tencent -- tencent devices.txt
--   wrk ... http://127.0.0.1:8080/rta/bytedance -- bytedance devices.txt RTA_ID...
--
-- Its bids use up real caps, so do not aim it at a server that shares a Redis prefix with production.

package.path = (debug.getinfo(1, "S").source:match("^@(.*/)") or "") .. "?.lua;" .. package.path
local common = require("common")

local function varint(number)
  local bytes = ""
  while number >= 128 do
    bytes = bytes .. string.char(number % 128 + 128)
    number = math.floor(number / 128)
  end
  return bytes .. string.char(number)
end

local function number_field(tag, number)
  return varint(tag * 8) .. varint(number)
end

local function bytes_field(tag, bytes)
  return varint(tag * 8 + 2) .. varint(#bytes) .. bytes
end

-- The MD5 comes last. OpenResty's LuaJIT, which wrk may be linked with, hashes only the ends and a few other parts of a
-- long string, and a million requests with the same hash would take hours to make.
local bodies = {
  tencent = function(request_id, md5)
    local device = number_field(1, 2) .. bytes_field(7, "203.0.113.7") .. bytes_field(6, md5)
    return bytes_field(1, request_id) .. bytes_field(5, device)
  end,
  bytedance = function(request_id, md5, rta_ids)
    return number_field(1, 1) .. number_field(9, 7) .. bytes_field(12, request_id) .. bytes_field(14, rta_ids)
      .. bytes_field(2, md5)
  end,
}

common.go_round(function(args)
  local requests = {}
  local body = assert(bodies[args[1]], "after --, give tencent or bytedance, and then the file of devices")
  local rta_ids = ""
  for i = 3, #args do
    rta_ids = rta_ids .. varint(assert(tonumber(args[i]), "an RTA id is a number"))
  end
  assert(args[1] ~= "bytedance" or #rta_ids > 0, "after the file, give the RTA ids to ask about")
  local file, line_number = assert(args[2], "give the file of devices"), 0
  for line in io.lines(file) do
    line_number = line_number + 1
    if line:match("%S") then
      local md5 = line:match(("%x"):rep(32)) or error(("%s:%d: not an MD5"):format(file, line_number))
      requests[#requests + 1] = wrk.format("POST", nil, nil, body(("%020d"):format(line_number), md5, rta_ids))
    end
  end
  assert(#requests > 0, "the file has no devices")
  return requests
end)

common.summarise({ { "p99", 99 } })
