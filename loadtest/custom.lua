-- A wrk script that sends the requests of a contract, unsigned. It needs requests.lua and common.lua beside it.
--
--   rta-edge loadtest --write-requests acme.requests --contract acme.toml --strategy 7 --audience ids.txt
--   wrk -t1 -c256 -d10s -s loadtest/custom.lua http://127.0.0.1:8080/rta/acme -- acme.requests
--
-- Its bids use up real caps, unless the file was written with --test.

package.path = (debug.getinfo(1, "S").source:match("^@(.*/)") or "") .. "?.lua;" .. package.path
require("requests")("custom")
