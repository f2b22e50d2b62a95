-- A wrk script that sends Huawei's requests, unsigned. It needs requests.lua and common.lua beside it.
--
--   rta-edge loadtest --write-requests huawei.requests --protocol huawei --strategy a --audience oaids.txt --id-type oaid
--   wrk -t1 -c256 -d10s -s loadtest/huawei.lua http://127.0.0.1:8080/rta/huawei -- huawei.requests
--
-- Its bids use up real caps.

package.path = (debug.getinfo(1, "S").source:match("^@(.*/)") or "") .. "?.lua;" .. package.path
wrk.headers["Content-Type"] = wrk.headers["Content-Type"] or "application/json"
require("requests")("huawei")
