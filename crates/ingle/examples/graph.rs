//! A Llama of one's own, from any GGUF file of that architecture without scaled RoPE: `graph MODEL TEXT`.

use std::error::Error;

use ingle::gguf::{Gguf, Value};
use ingle::graph::{Activation, Attention, Graph, Program, Rope};

/// Takes tokens, and gives the logits after the last.
pub fn llama(file: &Gguf) -> Result<Program, Box<dyn Error>> {
    let tensor = |name: &str| file.tensor(&format!("{name}.weight")).ok_or(format!("There is no {name}."));
    let number = |key: &str| match file.get(&format!("llama.{key}")) {
        Some(Value::Integer(number)) => Ok(number as f32),
        Some(Value::Float(number)) => Ok(number as f32),
        _ => Err(format!("There is no llama.{key}.")),
    };
    let head_size = (number("embedding_length")? / number("attention.head_count")?) as usize;
    let rope = Rope::new(head_size, number("rope.freq_base")?);
    let epsilon = number("attention.layer_norm_rms_epsilon")?;

    let mut graph = Graph::new();
    let mut state = graph.embed(tensor("token_embd")?)?;
    for layer in 0..number("block_count")? as usize {
        let weight = |name: &str| tensor(&format!("blk.{layer}.{name}"));
        let normed = graph.rms_norm(state, &weight("attn_norm")?.values(), epsilon)?;
        let query = graph.matmul(normed, weight("attn_q")?)?;
        let key = graph.matmul(normed, weight("attn_k")?)?;
        let value = graph.matmul(normed, weight("attn_v")?)?;
        let query = graph.rope(query, &rope)?;
        let key = graph.rope(key, &rope)?;
        let attended = graph.attention(query, key, value, &Attention::new(head_size))?;
        let update = graph.matmul(attended, weight("attn_output")?)?;
        state = graph.add(state, update)?;

        let normed = graph.rms_norm(state, &weight("ffn_norm")?.values(), epsilon)?;
        let gate = graph.matmul(normed, weight("ffn_gate")?)?;
        let up = graph.matmul(normed, weight("ffn_up")?)?;
        let gate = graph.activate(gate, Activation::Silu)?;
        let gated = graph.multiply(gate, up)?;
        let update = graph.matmul(gated, weight("ffn_down")?)?;
        state = graph.add(state, update)?;
    }
    let last = graph.last_row(state)?;
    let normed = graph.rms_norm(last, &tensor("output_norm")?.values(), epsilon)?;
    let logits = graph.matmul(normed, tensor("output").or(tensor("token_embd"))?)?;
    Ok(graph.compile(&[logits], &ingle::LoadOptions::default())?)
}

/// Adds the likeliest token, `count` times. Each run computes only the tokens that are new.
pub fn extend(program: &mut Program, tokens: &mut Vec<u32>, count: usize) -> Result<(), ingle::Error> {
    let mut position = 0;
    for _ in 0..count {
        let logits = program.run_at(position, &tokens[position..], &[])?.remove(0);
        position = tokens.len();
        tokens.extend((0..).zip(logits).max_by(|a, b| a.1.total_cmp(&b.1)).map(|(token, _)| token));
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    let [_, name, text] = &Vec::from_iter(std::env::args())[..] else { return Err("Give a model and a text.".into()) };
    let path = ingle::locate(name, &|_| {})?;
    let tokenizer = ingle::Tokenizer::load(&path, &|_| {})?;
    let mut tokens = tokenizer.encode(text, true, true);
    extend(&mut llama(&Gguf::open(&path)?)?, &mut tokens, 32)?;
    println!("{}", tokenizer.decode(&tokens));
    Ok(())
}
