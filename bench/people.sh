#!/usr/bin/env bash
# Sourced by bench/run: its part `people`, in which the workload's ids are people with two ids and eight attributes each.
# shellcheck disable=SC2154  # Variables come from that script.

# Usage: timed_import FOLDER ARGUMENT...      Prints the seconds and the peak memory in GiB.
timed_import() {
    mkdir -p "$1/tenants"
    cp "$workload/rta-edge.toml" "$1"
    sync
    /usr/bin/time -f '%e %M' -o "$lab/time" "$binary" -c "$1/rta-edge.toml" "${@:2}" >"$lab/import.log" 2>&1 ||
        fail "$(cat "$lab/import.log")"
    awk '{ print $1, $2 / 2 ^ 20 }' "$lab/time"
}

import_people() {
    local home=$lab/rta-edge-people columns ids_s people_s peak_gib
    "$tool" ids "$ids" >"$lab/input"
    read -r ids_s _ < <(timed_import "$lab/ids" audience import --tenant shop all "$lab/input")
    rm -r "$lab/ids"
    "$tool" people "$ids" >"$lab/input"
    mkdir -p "$home/data/audiences"
    cp "$workload/data/audiences/shop.index" "$home/data/audiences"
    mapfile -t columns < <("$tool" people-columns)
    read -r people_s peak_gib < <(timed_import "$home" people import --tenant shop "${columns[@]}" "$lab/input")
    rm "$lab/input"
    judge "an import, over that of as many ids" "$people_s / $ids_s" 3 "$people_s / $ids_s s"
    judge "its peak memory, in GiB" "$peak_gib" 4
}

people() {
    printf '\n%s people with 2 ids and 8 attributes each:\n' $((ids / 2))
    import_people
    grep -q "people with $ids ids" "$lab/import.log" || fail "$(cat "$lab/import.log")"
    start rta-edge
    start rta-edge-people
    compare_pair rta-edge-people rta-edge "CPU a request, over that on lists alone"
    judge "bytes an id of the whole server, with its audiences" \
        "$(resident_bytes "${pid_of[rta-edge-people]}") / $ids" 32 \
        "the people alone: $(calculate "$(metric_of rta-edge-people rta_people_table_bytes) / $ids")"
}
