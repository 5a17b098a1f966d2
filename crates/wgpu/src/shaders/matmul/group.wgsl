// Sorts prefill items by expert, into batches of up to `BATCH_ITEMS`. It runs as one workgroup.
//
// The result is each batch's expert, first item's place and count, and then the items. Their order within an expert
// is left to chance, which no item's product depends on.

// Each expert's count at first, and then where its next item goes.
var<workgroup> places: array<atomic<u32>, MAX_EXPERTS>;

// An item and its expert.
fn item_at(index: u32) -> vec2u {
    let row = metadata[params.list + index / params.top_k];
    let slot = index % params.top_k;
    return vec2(row * params.top_k + slot, min(u32(routes[2u * row * params.top_k + slot]), params.experts - 1u));
}

@compute @workgroup_size(256)
fn main(@builtin(local_invocation_index) thread: u32) {
    let items = params.count * params.top_k;
    for (var expert = thread; expert < params.experts; expert += 256u) {
        atomicStore(&places[expert], 0u);
    }
    workgroupBarrier();
    for (var index = thread; index < items; index += 256u) {
        atomicAdd(&places[item_at(index).y], 1u);
    }
    workgroupBarrier();
    if thread == 0u {
        var place = 3u * params.batches;
        var batch = 0u;
        for (var expert = 0u; expert < params.experts; expert++) {
            let count = atomicExchange(&places[expert], place);
            for (var done = 0u; done < count; done += BATCH_ITEMS) {
                grouped[3u * batch] = expert;
                grouped[3u * batch + 1u] = place + done;
                grouped[3u * batch + 2u] = min(BATCH_ITEMS, count - done);
                batch++;
            }
            place += count;
        }
        for (; batch < params.batches; batch++) {
            grouped[3u * batch + 2u] = 0u;
        }
    }
    workgroupBarrier();
    for (var index = thread; index < items; index += 256u) {
        let item = item_at(index);
        grouped[atomicAdd(&places[item.y], 1u)] = item.x;
    }
}
