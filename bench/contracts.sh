#!/usr/bin/env bash
# Sourced by bench/run: its part `contracts`, in which each built-in medium is compared with its contract in examples/contracts.
# The channel is named `tencent` whatever its protocol, as the policy has it.
# shellcheck disable=SC2154,SC2034  # Variables come from, and go to, that script.

# Huawei sends raw OAIDs, so it has audiences of its own, with as many ids as the load has devices.
import_raw_oaids() {
    mkdir -p "$lab/raw/tenants"
    cp "$workload/rta-edge.toml" "$lab/raw"
    seq -f '1fe9a970-efbb-29e0-0bdd-%012.0f' "$devices" >"$lab/raw/oaids.txt"
    awk 'BEGIN { print "oaid\ttags" }
        { print $1 "\tsegment" NR % 16 ",region" int(NR / 16) % 16 (NR % 19 ? "" : ",blocked") (NR % 5 ? "" : ",high_value") }' \
        "$lab/raw/oaids.txt" | "$binary" -c "$lab/raw/rta-edge.toml" audience import --tenant shop --tags tags - \
        >"$lab/import.log" 2>&1 || fail "$(cat "$lab/import.log")"
}

contracts() {
    local medium server options
    printf '\nCPU a request with a contract, over that with the built-in adapter:\n'
    import_raw_oaids
    for medium in tencent bytedance huawei; do
        # A medium that names strategies asks about 16 of the 64.
        case $medium in
        tencent) options=(--audience "$workload/ids.txt") ;;
        bytedance) options=(--audience "$workload/ids.txt" --strategy "$(seq -s, 1000 1015)") ;;
        huawei) options=(--audience "$lab/raw/oaids.txt" --id-type oaid --strategy "$(seq -s, 1000 1015)") ;;
        esac
        "$binary" loadtest --write-requests "$lab/$medium.requests" --protocol "$medium" --devices "$devices" --hit-rate 0.35 \
            "${options[@]}" >"$lab/import.log" 2>&1 || fail "$(cat "$lab/import.log")"
        for server in "$medium-contract" "$medium-built-in"; do
            medium_of["$server"]=$medium
            mkdir -p "$lab/$server/data"
            [ "$medium" != huawei ] || ln -s "$lab/raw/data/audiences" "$lab/$server/data/audiences"
            start "$server"
        done
        compare_pair "$medium-contract" "$medium-built-in" "$medium"
        kill "${pid_of[$medium-contract]}" "${pid_of[$medium-built-in]}"
        rm "$lab/$medium.requests"
    done
}

# Usage: play_medium SERVER      Changes its settings and its policy to those of its medium.
play_medium() {
    local medium=${medium_of[$1]} protocol
    protocol="\"$medium\""
    [[ $1 != *-contract ]] || protocol="\"custom\"\ncontract = \"$PWD/examples/contracts/$medium.toml\""
    sed -i "s|^protocol = \"tencent\"|protocol = $protocol|" "$lab/$1/rta-edge.toml"
    [ "$medium" = tencent ] || sed -i -E 's/"strategy([0-9]+)"/1\1/' "$lab/$1/tenants/shop.toml"
}
