// An element-wise chain. A thread takes one element through all the stages.

fn stage_value(index: u32, at: u32) -> f32 {
    switch index {
        case 0u: { return values_0[at]; }
        case 1u: { return values_1[at]; }
        case 2u: { return values_2[at]; }
        default: { return values_3[at]; }
    }
}

fn operand_of(index: u32, stage: StageParams, row: u32, column: u32) -> f32 {
    let place = column / stage.run;
    switch stage.operand {
        case OperandKind_Constants: { return constants[stage.start + place]; }
        case OperandKind_PerExpert: {
            let expert = u32(stage_value(index, row * stage.value_width + place));
            return constants[stage.start + expert * stage.run + column % stage.run];
        }
        case OperandKind_Value: { return stage_value(index, row * stage.value_width + place); }
        default: { return 0.0; }
    }
}

fn applied(stage: StageParams, x: f32, operand: f32) -> f32 {
    let activation = stage.function_activation;
    switch stage.kind {
        case StageKind_Activate: { return activated(x, activation, stage.function_parameter); }
        case StageKind_Multiply: { return x * operand; }
        case StageKind_Add: { return fma(x, stage.scale, operand); }
        default: { return gated(x, operand, activation, stage.function_parameter, stage.function_is_clamped_swiglu); }
    }
}

@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) thread: u32) {
    let column = 256u * id.y + thread;
    if column >= params.width {
        return;
    }
    var x = input[id.x * params.width + column];
    for (var index = 0u; index < params.stage_count; index++) {
        let stage = stages[index];
        x = applied(stage, x, operand_of(index, stage, id.x, column));
    }
    output[id.x * params.width + column] = x;
}
