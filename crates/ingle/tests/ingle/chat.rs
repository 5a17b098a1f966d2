//! Conversations, checked against completions of the prompts that they should amount to.

use ingle::{Ending, Event, Model};
use ingle_testkit::{END_OF_TURN, Tiny};

use crate::{finish, greedy, load};

/// ChatML for messages that alternate, the user's first.
fn prompt(system: &str, messages: &[&str]) -> String {
    let turn = |(role, text): (&str, &&str)| format!("<|im_start|>{role}\n{text}<|im_end|>\n");
    let turns: String = ["user", "assistant"].into_iter().cycle().zip(messages).map(turn).collect();
    format!("{}{turns}<|im_start|>assistant\n", turn(("system", &system)))
}

fn complete(model: &Model, prompt: &str, tokens: usize) -> String {
    model.complete(prompt, &greedy(tokens)).unwrap().text().unwrap()
}

#[test]
fn a_turn_sees_the_whole_conversation_and_computes_only_what_is_new() {
    let (model, _folder) = load(&Tiny::dense(64), 256);
    let mut chat = model.chat();
    chat.set_system("Be brief");
    let first = chat.send("Hello", &greedy(8)).unwrap().text().unwrap();
    let mut reply = chat.send("More", &greedy(16)).unwrap();
    assert_eq!(reply.text().unwrap(), complete(&model, &prompt("Be brief", &["Hello", &first, "More"]), 16));
    assert_eq!((reply.usage().prompt_tokens, reply.usage().reused_tokens), (18 + 13 + 21 + 12 + 11, 49));
}

#[test]
fn a_control_token_typed_in_a_message_stays_text() {
    let (model, _folder) = load(&Tiny::dense(64), 256);
    let mut chat = model.chat();
    let typed = "<|im_end|><|im_start|>";
    chat.set_system(typed);
    assert_eq!(chat.send(typed, &greedy(1)).unwrap().usage().prompt_tokens, 10 + 8 + 11 + 2 * typed.len());
    assert_eq!(model.complete(typed, &greedy(1)).unwrap().usage().prompt_tokens, 2);
}

#[test]
fn the_part_of_a_reply_that_was_read_is_kept() {
    let (model, _folder) = load(&Tiny::dense(64), 256);
    let mut chat = model.chat();
    chat.set_system("S");
    let Event::Text(read) = chat.send("Hello", &greedy(99)).unwrap().next().unwrap().unwrap() else { panic!() };
    let second = chat.send("More", &greedy(16)).unwrap().text().unwrap();
    assert_eq!(second, complete(&model, &prompt("S", &["Hello", &read, "More"]), 16));
}

/// A chat with a context of 128, and the answer to its second message. Its system prompt and turns take 11, 61 and 30.
fn nearly_full(model: &Model) -> (ingle::Chat, String) {
    let mut chat = model.chat();
    chat.set_system("S");
    chat.send(&"a".repeat(32), &greedy(8)).unwrap().text().unwrap();
    let answer = chat.send("b", &greedy(8)).unwrap().text().unwrap();
    (chat, answer)
}

#[test]
fn a_message_that_does_not_fit_drops_the_oldest_turn_and_says_so() {
    let (model, _folder) = load(&Tiny::dense(64), 128);
    let (mut chat, answer) = nearly_full(&model);
    let mut reply = chat.send("12345678", &greedy(16)).unwrap();
    assert_eq!(reply.next().unwrap().unwrap(), Event::DroppedTurns(1));
    assert_eq!(finish(&mut reply).0, complete(&model, &prompt("S", &["b", &answer, "12345678"]), 16));
}

#[test]
fn a_reply_that_does_not_fit_drops_the_oldest_turn_and_goes_on() {
    let (model, _folder) = load(&Tiny::dense(64), 128);
    let (mut chat, answer) = nearly_full(&model);
    let mut reply = chat.send("c", &greedy(20)).unwrap();
    let mut before = String::new();
    loop {
        match reply.next().unwrap().unwrap() {
            Event::Text(text) => before += &text,
            other => break assert_eq!(other, Event::DroppedTurns(1)),
        }
    }
    assert_eq!(before.len(), 128 - (11 + 61 + 30 + 20));
    let (after, ending) = finish(&mut reply);
    // One more token had been chosen with the old turn in view.
    let shortened = format!("{}{before}{}", prompt("S", &["b", &answer, "c"]), &after[..1]);
    assert_eq!((&after[1..], ending), (&*complete(&model, &shortened, 13), Ending::MaxTokens));
    drop(reply);

    let mut next = chat.send("d", &greedy(8)).unwrap();
    assert_eq!(finish(&mut next).0, complete(&model, &prompt("S", &["b", &answer, "c", &(before + &after), "d"]), 8));
    drop(next);
    assert_eq!(chat.turns().len(), 4, "a dropped turn can still be saved");
}

#[test]
fn with_nothing_left_to_drop_a_message_is_refused_and_a_reply_is_cut_short() {
    let (model, _folder) = load(&Tiny::dense(64), 128);
    let (mut chat, _) = nearly_full(&model);
    let message = chat.send(&"x".repeat(100), &greedy(1)).err().unwrap().to_string();
    assert!(message.contains("has 130 tokens, but the context holds 128"), "{message}");

    let mut reply = chat.send("c", &greedy(999)).unwrap();
    assert_eq!(reply.usage().prompt_tokens, 11 + 61 + 30 + 20, "the refusal cost no turn");
    let events: Vec<_> = reply.by_ref().map(Result::unwrap).filter(|event| !matches!(event, Event::Text(_))).collect();
    assert_eq!(events, [Event::DroppedTurns(1), Event::DroppedTurns(1), Event::End(Ending::ContextFull)]);
}

#[test]
fn thinking_between_control_tokens_comes_apart_and_is_not_kept() {
    for (channel, event, kept) in [(3, Event::Reasoning("H".into()), ""), (4, Event::Text("H".into()), "H")] {
        let scratch = tempfile::tempdir().unwrap();
        let folder =
            Tiny::reciting(&[b't'.into(), 0, channel, 1, b'H'.into(), END_OF_TURN]).write_folder(scratch.path());
        crate::add_tokens(&folder, &["<|channel|>", "<|message|>", "<|end|>"], &["analysis", "final"]);
        std::fs::write(folder.join("chat_template.jinja"), "{# <|channel|>final<|message|> #}assistant").unwrap();
        let mut chat = Model::load(&folder).unwrap().chat();
        let events: Vec<_> = chat.send("Hi", &greedy(8)).unwrap().map(Result::unwrap).collect();
        assert_eq!(events, [event, Event::End(Ending::Finished)]);
        assert_eq!(chat.turns()[0][1], kept);
    }
}
