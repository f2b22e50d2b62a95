-- A wrk script that sends ByteDance's requests. It needs requests.lua and common.lua beside it.
--
--   rta-edge loadtest --write-requests bytedance.requests --protocol bytedance --strategy 10003 --audience ids.txt
--   wrk -t1 -c256 -d10s -s loadtest/bytedance.lua http://127.0.0.1:8080/rta/bytedance -- bytedance.requests
--
-- Its bids use up real caps.

package.path = (debug.getinfo(1, "S").source:match("^@(.*/)") or "") .. "?.lua;" .. package.path
require("requests")("bytedance")
