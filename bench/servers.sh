#!/usr/bin/env bash
# Sourced by bench/run, after loadtest/lab.sh: the workload, and each server by its name.
# All servers are on one core and stay up, idle between their turns.
# shellcheck disable=SC2154,SC2034  # Variables come from, and go to, those two scripts.

devices=1000000
declare -A pid_of port_of admin_port_of redis_of medium_of
next_port=$((port + 10))

prepare_workload() {
    workload_ids=$1
    workload=$(realpath -m "${WORKLOAD:-$lab}/$1-ids")
    # One in twenty of the hits is blocked, which leaves a third of all requests bidding.
    pool=(--protocol tencent --devices "$devices" --ids-per-device 2 --audience "$workload/ids.txt" --hit-rate 0.35)
    [ ! -e "$workload/requests" ] || return 0
    echo "Importing $1 ids" >&2
    mkdir -p "$workload/tenants"
    printf '%s\n' '[channels.tencent]' 'protocol = "tencent"' >"$workload/rta-edge.toml"
    "$tool" ids "$devices" >"$workload/ids.txt"
    {
        "$tool" tags "$1" | "$binary" -c "$workload/rta-edge.toml" audience import --tenant shop --tags tags - &&
            "$binary" loadtest --write-requests "$workload/requests" "${pool[@]}"
    } >"$lab/import.log" 2>&1 || fail "$(cat "$lab/import.log")"
    sync "$workload"/data/audiences/*
}

# Usage: link_audiences SERVER      The other build may not read this one's index, so it imports its own.
link_audiences() {
    local home=$workload
    if [[ $1 == other-* ]]; then
        home=$lab/other-import
        if mkdir "$home" "$home/tenants" 2>/dev/null; then
            cp "$workload/rta-edge.toml" "$home"
            "$tool" tags "$workload_ids" | "$OTHER_BINARY" -c "$home/rta-edge.toml" audience import --tenant shop --tags tags - \
                >"$lab/import.log" 2>&1 || fail "$(cat "$lab/import.log")"
            sync "$home"/data/audiences/*
        fi
    fi
    ln -s "$home/data/audiences" "$lab/$1/data/audiences"
}

url_of() { echo "http://127.0.0.1:${port_of[$1]}/rta/tencent"; }

# Usage: metric_of SERVER PATTERN      0 for a server that has no metrics.
metric_of() {
    if [ -n "${admin_port_of[$1]:-}" ]; then admin_port=${admin_port_of[$1]} metric "$2"; else echo 0; fi
}

# Usage: launch SERVER COMMAND...
launch() {
    taskset -c "$server_core" "${@:2}" 2>"$lab/$1.log" &
    pid_of[$1]=$!
    other_pids+=($!)
    wait_for is_up_or_gone "$1"
    kill -0 "${pid_of[$1]}" 2>/dev/null || fail "$1 did not start: $(cat "$lab/$1.log")"
}

# Another program on the port would answer too, so the listening socket must be among this process's files.
is_up_or_gone() {
    local inode
    kill -0 "${pid_of[$1]}" || return 0
    inode=$(awk -v address="0100007F:$(printf %04X "${port_of[$1]}")" '$2 == address && $4 == "0A" { print $10 }' /proc/net/tcp)
    [ -n "$inode" ] && [ -n "$(find "/proc/${pid_of[$1]}/fd" -lname "socket:\[$inode\]")" ]
}

# Usage: start_rta_edge SERVER STRATEGIES [--capped | --people]
start_rta_edge() {
    local home=$lab/$1 store=() serve=("$binary") driver='io_uring.*ring'
    admin_port_of[$1]=$((next_port++))
    mkdir -p "$home/tenants" "$home/data"
    # A server that has people, or raw ids, has an index of its own already.
    [ -e "$home/data/audiences" ] || link_audiences "$1"
    "$tool" policy "${@:2}" >"$home/tenants/shop.toml"
    if [[ $1 == *-redis* ]]; then
        [ ${#redis_pids[@]} -gt 0 ] || start_cluster
        redis_of[$1]=${redis_pids[*]}
        store=("url = \"redis://127.0.0.1:${redis_ports[0]}\"" "expected_devices = $devices" "prefix = \"p$((next_port % 100))\"")
        [ "$1" != rta-edge-redis ] || store+=('counts_format = 2')
    fi
    lab=$home port=${port_of[$1]} admin_port=${admin_port_of[$1]} write_settings "${store[@]}"
    case $1 in
    rta-edge-monoio)
        sed -i '1a io = "monoio"' "$home/rta-edge.toml"
        driver='io_uring.*monoio'
        ;;
    rta-edge-epoll) serve=("$tool" without-io-uring "$binary") driver=epoll ;;
    other-epoll) serve=("$tool" without-io-uring "$OTHER_BINARY") driver=epoll ;;
    *-contract | *-built-in) play_medium "$1" ;;
    other-redis) serve=("$OTHER_BINARY") driver=io_uring ;;
    esac
    launch "$1" "${serve[@]}" -c "$home/rta-edge.toml" serve
    wait_for grep -q 'ready on' "$lab/$1.log"
    [ "$(metric_of "$1" "rta_io_driver_info.*$driver")" -eq 1 ] || fail "$(cat "$lab/$1.log")"
}

start_nginx() {
    local redis_port=$((next_port++))
    port_of[nginx]=$((next_port++)) port_of[nginx-lua]=$((next_port++))
    taskset -c "$other_core" redis-server --port "$redis_port" --bind 127.0.0.1 --dir "$lab" --save '' >/dev/null &
    redis_of[nginx-lua]=$!
    other_pids+=($!)
    wait_for redis_is_ours "$redis_port" $!
    awk '{ print "HSET", substr($1, 1, 4), substr($1, 5, 8), 1 }' "$workload/ids.txt" |
        redis-cli -p "$redis_port" --pipe >/dev/null
    sed "s/@CONSTANT_PORT@/${port_of[nginx]}/; s/@LUA_PORT@/${port_of[nginx-lua]}/; s/@REDIS_PORT@/$redis_port/
        s/@NO_BID@/\x10\x01/" bench/nginx.conf >"$lab/nginx.conf"
    launch nginx nginx -p "$lab" -c nginx.conf -e stderr
    pid_of[nginx-lua]=${pid_of[nginx]}
}

start() {
    [ -z "${pid_of[$1]:-}" ] || return 0
    port_of[$1]=$((next_port++))
    case $1 in
    floor) launch "$1" "$tool" floor "${port_of[$1]}" ;;
    floor-gathering) launch "$1" "$tool" floor "${port_of[$1]}" --gather ;;
    hyper) launch "$1" "$tool" hyper "${port_of[$1]}" ;;
    nginx | nginx-lua) start_nginx ;;
    rta-edge | rta-edge-idle | rta-edge-monoio | rta-edge-epoll | other-epoll | *-contract | *-built-in) start_rta_edge "$1" 64 ;;
    rta-edge-redis* | rta-edge-embedded | other-redis) start_rta_edge "$1" 64 --capped ;;
    rta-edge-people) start_rta_edge "$1" 64 --people ;;
    rta-edge-*) start_rta_edge "$1" "${1##*-}" ;;
    esac
}
