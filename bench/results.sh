#!/usr/bin/env bash
# Sourced by bench/fleet: its part `results`, which measures experiments, conversions and reports on both stores.
# shellcheck disable=SC2154  # Variables come from that script.

# Usage: api SERVER ROUTE [CURL OPTION]...
api() { curl -sS --fail-with-body --noproxy '*' "${@:3}" "http://127.0.0.1:${admin_port_of[$1]}/v1/tenants/shop/$2"; }

# Usage: prepare_on STORE SERVER
prepare_on() { if [ "$1" = redis ]; then prepare "$2" '' "$on_redis"; else prepare "$2" ''; fi; }

# Usage: stored_bytes SERVER
stored_bytes() { if [[ $1 == *-redis ]]; then redis_total used_memory; else du -B1 "$lab/$1/data/results.redb" | cut -f1; fi; }

# Usage: with_everyone SERVER [LINE]...      Adds a strategy that bids on every request.
with_everyone() {
    with_audiences "$1"
    sed -i '1i track_keys = ["k"]' "$lab/$1/tenants/shop.toml"
    printf '%s\n' '[events.purchase]' '[strategies.all]' 'ids.tencent = "all"' 'audience = "*"' "${@:2}" >>"$lab/$1/tenants/shop.toml"
    serve "$1"
}

# Both arms bid, so both servers write the same replies. The lift report makes the server write all of its entrants, and so
# its cost is counted too.
cost_of_experiment() {
    local round server people before=0 servers=({outside,inside}"-$1")
    local bytes=0
    local -A cpu requests
    [ "$1" != redis ] || bytes=$(redis_total used_memory)
    for round in $(seq "$rounds"); do
        for server in "${servers[@]}"; do
            cpu[$server]=$(cpu_us "${pid_of[$server]}") requests[$server]=$(metric_of "$server" rta_requests_total)
        done
        (
            for server in "${servers[@]}"; do with_wrk "$server" "$round" >/dev/null & done
            wait
        )
        people=$(api "inside-$1" report/lift | jq '[.arms[].people] | add')
        for server in "${servers[@]}"; do
            echo "$(($(cpu_us "${pid_of[$server]}") - ${cpu[$server]})) $(($(metric_of "$server" rta_requests_total) - ${requests[$server]}))"
        done | awk -v store="$1" -v new=$((people - before)) '{ cost[NR] = $1 / $2; requests = $2 }
            END { printf "| %s | %.0f%% | %.2f | %.2f | %.3f |\n", store, 100 * new / requests, cost[1], cost[2], cost[2] / cost[1] }'
        before=$people
    done
    echo "$before entrants, in $((($(stored_bytes "inside-$1") - bytes) / before)) bytes each;" \
        "$(metric_of "inside-$1" rta_results_dropped_total) dropped"
}

# Half of the purchases have a click before them, and the tenant has an experiment with about a million entrants.
rate_of_conversions() {
    local batch began bytes=()
    head -300000 "$workload/ids.txt" | awk -v folder="$lab" '{
        print "{\"event\":\"purchase\",\"id\":\"order-" NR "\",\"oaid_md5\":\"" $1 "\",\"value_fen\":9900}" >folder "/batch" int((NR - 1) / 10000) ".jsonl"
        if (NR % 2) print $1 >folder "/clickers" }'
    printf '%s\n' "local ids = {} for id in io.lines('$lab/clickers') do ids[#ids + 1] = id end" 'local n = 0' \
        'function request() n = n % #ids + 1' \
        'return wrk.format("GET", "/track/tencent/click?key=k&strategy=all&cost_fen=35&event=" .. n .. "&oaid_md5=" .. ids[n]) end' \
        >"$lab/clicks.lua"
    bytes+=("$(stored_bytes "$1")")
    timeout 60 wrk -t1 -c16 -d5s -s "$lab/clicks.lua" "$(url_of "$1")" >/dev/null
    wait_for has_no_backlog "$1"
    api "$1" report >/dev/null
    bytes+=("$(stored_bytes "$1")")
    began=$(now_ms)
    for batch in "$lab"/batch*.jsonl; do api "$1" events --data-binary "@$batch" >/dev/null; done
    echo "$1: $((300000000 / ($(now_ms) - began))) conversions a second, in batches of 10,000;" \
        "$(api "$1" report | jq -r '"\(.total.events.purchase.count) counted, \([.rows[] | select(.strategy) | .events.purchase.count] | add) credited"')"
    echo "$1: $(((bytes[1] - bytes[0]) / 150000)) bytes for an id with a click, and" \
        "$((($(stored_bytes "$1") - bytes[1]) / 300000)) more for a conversion"
}

time_of_report() {
    local by times
    prepare_on "$1" "year-$1"
    echo '[events.purchase]' >"$lab/year-$1/tenants/shop.toml"
    "$tool" year-of-results "$lab/year-$1/rta-edge.toml" 100
    serve "year-$1"
    for by in strategy day,strategy; do
        times=$(for _ in $(seq "$rounds"); do
            api "year-$1" "report?by=$by&from=$(date -d '-364 days' +%F)" -o "$lab/report.json" -w '%{time_total} '
        done)
        echo "$1: a year's report by $by has $(jq '.rows | length' "$lab/report.json") rows, and takes these seconds: $times"
    done
    kill "${pid_of[year-$1]}"
}

results() {
    local store
    for store in embedded redis; do
        prepare_on $store outside-$store
        prepare_on $store inside-$store
        with_everyone outside-$store
        with_everyone inside-$store 'experiment = "e"' '[experiments.e]' 'arms = [{ name = "a", percent = 50 }, { name = "b", percent = 50 }]'
        printf '\n%s\n%s\n' '| store | new devices | CPU µs outside an experiment | inside | ratio |' '| --- | --- | --- | --- | --- |'
        cost_of_experiment $store
        rate_of_conversions inside-$store
        kill "${pid_of[outside-$store]}" "${pid_of[inside-$store]}"
        time_of_report $store
    done
}
