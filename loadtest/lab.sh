#!/usr/bin/env bash
# Sourced by load tests: a scratch folder, and a server and a Redis Cluster on loopback that end with the script.
# The server has the first allowed core to itself. wrk and Redis share the last.

read -r server_core other_core < <(awk -F'[\t,-]' '/^Cpus_allowed_list/ { print $2, $NF }' /proc/self/status)
port=${BASE_PORT:-17100}
admin_port=$((port + 1))
redis_ports=($((port + 2)) $((port + 3)) $((port + 4)))
lab=$(mktemp -d)
server_pid=
redis_pids=()
other_pids=()

stop_all() {
    for pid in $server_pid "${other_pids[@]}" "${redis_pids[@]}"; do
        kill "$pid" 2>/dev/null || true
        wait "$pid" 2>/dev/null || true
    done
    server_pid=
    redis_pids=()
    other_pids=()
}
trap 'stop_all; rm -rf "$lab"' EXIT

fail() {
    echo "error: $*" >&2
    exit 1
}

median() { printf '%s\n' "$@" | sort -g | sed -n "$((($# + 1) / 2))p"; }

calculate() { awk "BEGIN { printf \"%.3f\", $1 }"; }

# Usage: judge WHAT FORMULA MOST [DETAIL]
judge() {
    awk -v what="$1" -v value="$(calculate "$2")" -v most="$3" -v detail="${4:-}" 'BEGIN {
        printf "  %-58s %6.2f  at most %-4s %-6s  %s\n", what, value, most, value <= most ? "met" : "MISSED", detail
    }'
}

wait_for() {
    for _ in $(seq 600); do
        "$@" >/dev/null 2>&1 && return
        sleep 0.1
    done
    fail "still waiting for: $*"
}

# Another server on the port would answer too, so the process id is checked.
redis_is_ours() { redis-cli -p "$1" info server | grep -q "^process_id:$2"; }
cluster_is_ok() { redis-cli -p "$1" cluster info | grep -q cluster_state:ok; }

start_cluster() {
    local redis_port folder
    for redis_port in "${redis_ports[@]}"; do
        folder=$(mktemp -d -p "$lab")
        taskset -c "$other_core" redis-server --port "$redis_port" --bind 127.0.0.1 --dir "$folder" --save '' \
            --cluster-enabled yes >/dev/null &
        redis_pids+=($!)
        wait_for redis_is_ours "$redis_port" $!
    done
    redis-cli --cluster create "${redis_ports[@]/#/127.0.0.1:}" --cluster-yes >/dev/null
    for redis_port in "${redis_ports[@]}"; do wait_for cluster_is_ok "$redis_port"; done
}

# The sum of one INFO field over the cluster.
redis_total() {
    for redis_port in "${redis_ports[@]}"; do redis-cli -p "$redis_port" info; done |
        awk -F: -v name="$1" '$1 == name { sum += $2 } END { printf "%.0f\n", sum }'
}

# Usage: write_settings [LINE OF THE STORE TABLE]...
write_settings() {
    mkdir -p "$lab/tenants"
    printf '%s\n' '[server]' "listen = \"127.0.0.1:$port\"" '[admin]' "listen = \"127.0.0.1:$admin_port\"" \
        '[channels.tencent]' 'protocol = "tencent"' '[channels.bytedance]' 'protocol = "bytedance"' \
        '[store]' "$@" >"$lab/rta-edge.toml"
}

# Usage: start_server BINARY
start_server() {
    : >"$lab/serve.log"
    taskset -c "$server_core" "$1" -c "$lab/rta-edge.toml" serve 2>"$lab/serve.log" &
    server_pid=$!
    wait_for grep -qE 'ready on|error' "$lab/serve.log"
    grep -q 'ready on' "$lab/serve.log" || fail "$(cat "$lab/serve.log")"
}

# The sum of the series that match a pattern.
metric() {
    curl -sf --noproxy '*' "http://127.0.0.1:$admin_port/metrics" |
        awk -v pattern="^$1" '$0 ~ pattern { sum += $NF } END { printf "%.0f\n", sum }'
}

# User and system time of all threads of these processes, in microseconds.
cpu_us() {
    for pid in "$@"; do cat "/proc/$pid/stat"; done |
        awk -v hertz="$(getconf CLK_TCK)" '{ ticks += $14 + $15 } END { printf "%.0f\n", ticks * 1e6 / hertz }'
}

resident_bytes() { awk '$1 == "VmRSS:" { printf "%.0f", $2 * 1024 }' "/proc/$1/status"; }
