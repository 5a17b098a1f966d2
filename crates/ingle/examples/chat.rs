//! Streams one answer.

fn main() -> Result<(), ingle::Error> {
    let model = ingle::Model::load("HuggingFaceTB/SmolLM2-360M-Instruct")?;
    for event in model.chat().send("Why is the sky blue?", &model.reply_options())? {
        if let ingle::Event::Text(text) = event? {
            print!("{text}");
        }
    }
    Ok(())
}
