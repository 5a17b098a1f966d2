// Finds the k best elements of a slice of a row by radix select, and writes them in any order. A workgroup takes one
// slice.
//
// An element's *key* is its rank and then its index, inverted, so no two are equal. Each round fixes one more byte of
// the kth best key, from a histogram of the keys that have the bytes so far.

var<workgroup> counts: array<atomic<u32>, 256>;
var<workgroup> chosen_byte: u32;
var<workgroup> still_wanted: u32;
var<workgroup> written: atomic<u32>;

// An element's index and bits.
fn pair_at(row: u32, place: u32) -> vec2u {
    let at = row * params.width + place;
    if params.has_indices != 0u {
        return vec2(input[2u * at], input[2u * at + 1u]);
    }
    return vec2(place, input[at]);
}

// Ranks as `ingle_graph`'s top k does.
fn key_of(pair: vec2u) -> vec2u {
    let size = pair.y & 0x7fffffffu;
    let rank = select(0x80000000u + size, 0x80000000u - size, size != pair.y);
    return vec2(select(rank, 0xffffffffu, size > 0x7f800000u), ~pair.x);
}

@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) thread: u32) {
    let slice_len = params.width / params.slices;
    let first = id.y * slice_len + thread;
    let end = select((id.y + 1u) * slice_len, params.width, id.y + 1u == params.slices);
    if thread == 0u {
        atomicStore(&written, 0u);
    }

    var least = vec2(0u);
    var known = vec2(0u);
    // How many of the keys that have the known bytes are among the best, or zero once all of them are.
    var wanted = params.k;
    for (var turn = 0u; turn < 8u; turn++) {
        let shift = 24u - turn % 4u * 8u;
        let unit = select(vec2(0u, 1u << shift), vec2(1u << shift, 0u), turn < 4u);
        atomicStore(&counts[thread], 0u);
        workgroupBarrier();
        for (var place = first; place < select(0u, end, wanted != 0u); place += 256u) {
            let key = key_of(pair_at(id.x, place));
            if all((key & known) == least) {
                atomicAdd(&counts[(select(key.y, key.x, turn < 4u) >> shift) & 255u], 1u);
            }
        }
        workgroupBarrier();
        var above = 0u;
        for (var byte = thread + 1u; byte < select(0u, 256u, wanted != 0u); byte++) {
            above += atomicLoad(&counts[byte]);
        }
        let through = above + atomicLoad(&counts[thread]);
        if above < wanted && wanted <= through {
            chosen_byte = thread;
            still_wanted = select(wanted - above, 0u, wanted == through);
        }
        workgroupBarrier();
        if wanted != 0u {
            least |= chosen_byte * unit;
            known |= 255u * unit;
            wanted = still_wanted;
        }
    }

    for (var place = first; place < end; place += 256u) {
        let pair = pair_at(id.x, place);
        let key = key_of(pair);
        if key.x > least.x || (key.x == least.x && key.y >= least.y) {
            let at = (id.x * params.slices + id.y) * params.k + atomicAdd(&written, 1u);
            output[2u * at] = pair.x;
            output[2u * at + 1u] = pair.y;
        }
    }
}
