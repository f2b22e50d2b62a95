-- A wrk script that sends Tencent's requests. It needs requests.lua and common.lua beside it.
--
--   rta-edge loadtest --write-requests tencent.requests --protocol tencent --audience ids.txt
--   wrk -t1 -c256 -d10s -s loadtest/tencent.lua http://127.0.0.1:8080/rta/tencent -- tencent.requests
--
-- Its bids use up real caps, unless the file was written with --test.

package.path = (debug.getinfo(1, "S").source:match("^@(.*/)") or "") .. "?.lua;" .. package.path
require("requests")("tencent")
