-- What the wrk scripts in this folder share: going round a list of requests that was made ahead of time.

local common = {}

-- wrk would report a Lua error as a panic, or carry on without the script.
function common.fail(message, ...)
  io.stderr:write("error: ", message:format(...), "\n")
  os.exit(1)
end

-- Defines wrk's `setup`, `init` and `request`. `load` turns the words after `--` into a list of HTTP requests, and may
-- return its length too.
function common.go_round(load)
  local threads, requests, count, place = 0, nil, 0, 0

  function setup(thread)
    thread:set("thread_number", threads)
    threads = threads + 1
  end

  function init(args)
    requests, count = load(args)
    count = count or #requests
    -- Threads start far apart, so that they do not send the same device at the same moment.
    place = math.floor(thread_number * 0.618 % 1 * count) + math.floor(tonumber(os.getenv("FIRST_REQUEST") or "") or 0)
    -- Sending allocates nothing, and a collection over a million strings would show as the server's latency.
    collectgarbage()
    collectgarbage("stop")
  end

  function request()
    place = place % count + 1
    return requests[place]
  end
end

-- Defines wrk's `done`, to print one line. `percentiles` is a list of {name, percent}.
function common.summarise(percentiles)
  function done(summary, latency)
    local errors = summary.errors
    local line = ("summary: requests=%d duration_us=%d"):format(summary.requests, summary.duration)
    for _, percentile in ipairs(percentiles) do
      line = line .. (" %s_us=%d"):format(percentile[1], latency:percentile(percentile[2]))
    end
    print(line .. (" errors=%d"):format(errors.connect + errors.read + errors.write + errors.status + errors.timeout))
  end
end

return common
