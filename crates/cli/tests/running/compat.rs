//! The program under the names of llama.cpp's tools. The conformance tier has every flag of theirs, and the servers.

use std::fs;

use ingle_gguf::Gguf;
use ingle_testkit::{END_OF_TURN, Tiny, serve_repo};
use serde_json::Value;

use crate::sandbox::Sandbox;

fn with_links(model: &Tiny) -> Sandbox {
    let sandbox = Sandbox::with(model);
    sandbox.output("links bin");
    sandbox
}

/// A model that answers "OK", with a template as `chat.gguf` and with none as `base.gguf`.
fn agreeing() -> Sandbox {
    let sandbox = with_links(&Tiny::reciting(&[b'\n'.into(), b'O'.into(), b'K'.into(), END_OF_TURN]));
    sandbox.output("gguf set tiny.gguf tokenizer.chat_template chatml -o chat.gguf");
    sandbox.output("gguf remove chat.gguf tokenizer.chat_template -o base.gguf");
    sandbox
}

#[test]
fn links_are_made_once_and_replace_nothing() {
    let sandbox = with_links(&Tiny::dense(64));
    let names = sandbox.output("links");
    assert!(names.lines().all(|name| sandbox.path("bin").join(name).is_file()) && names.contains("whisper-cli"));
    sandbox.output("links bin");
    sandbox.write("llama-server", "the real one");
    sandbox.refuses("links .", &["llama-server is there already"]);
    assert!(!sandbox.path("llama-cli").exists());
    assert_eq!(fs::read(sandbox.path("llama-server")).unwrap(), b"the real one");
}

#[test]
fn the_name_counts_in_any_case_and_with_exe() {
    let sandbox = with_links(&Tiny::dense(64));
    fs::rename(sandbox.path("bin/llama-tokenize"), sandbox.path("bin/LLAMA-Tokenize.EXE")).unwrap();
    assert_eq!(sandbox.output("bin/LLAMA-Tokenize.EXE -m tiny.gguf -p ab --ids --log-disable"), "[97, 98]\n");
    fs::rename(sandbox.path("bin/llama-cli"), sandbox.path("bin/llama-tts")).unwrap();
    sandbox.is_misuse("bin/llama-tts -p a", "cannot stand in for llama-tts");
}

#[test]
fn a_model_with_a_template_chats_and_any_other_continues_the_prompt() {
    let sandbox = agreeing();
    sandbox.write("windows.txt", "\u{feff}O\r\n");
    for (flags, text) in [
        ("-m chat.gguf -p O", "OK\n"),
        ("-m base.gguf -p O -cnv", "OK\n"),
        ("-m base.gguf -p O", "OK [end of text]\n\n\n"),
        ("-m chat.gguf -p O -no-cnv -n 1", "OK\n\n"),
        ("-m base.gguf -f windows.txt -n 1", "OK\n\n"),
        ("-m base.gguf -p O --no-display-prompt -n 1", "K\n\n"),
        ("-m chat.gguf -p O -r K", "O\n"),
        ("-m base.gguf -n 1 --chat-template= --grammar= --mmproj= -md= --prompt-cache= -p O", "OK\n\n"),
    ] {
        for tool in ["llama-cli", "llama-completion"] {
            assert_eq!(sandbox.output(&format!("bin/{tool} {flags}")), text, "{tool} {flags}");
        }
    }
}

#[test]
fn piped_lines_are_further_turns_unless_there_is_a_single_one() {
    let sandbox = agreeing();
    sandbox.write("stdin", "Two\nThree\n/exit\nFour\n");
    assert_eq!(sandbox.output("bin/llama-cli -m chat.gguf -p One"), "OK\nOK\nOK\n");
    for tool in ["llama-cli -st", "llama-mtmd-cli"] {
        let [stdout, stderr] = sandbox.exits(0, &format!("bin/{tool} -m chat.gguf -p Hi"));
        assert!(stdout == "OK\n" && stderr.contains("ms /    21 tokens ("), "{stderr}");
    }
}

#[test]
fn tuning_is_noted_only_when_asked_and_changes_nothing() {
    let sandbox = with_links(&Tiny::dense(64));
    let plain = sandbox.output("complete tiny -p a -n 8 --seed 1 --top-k 9");
    for command in ["bin/llama-cli -no-cnv --no-display-prompt -m", "complete"] {
        let line = format!("{command} tiny -fa -p a --mlock -fa on -n 8 -gan 1.0 --seed=1 --top_k 9");
        let [[text, quiet], [_, verbose]] = [line.clone(), line + " -v"].map(|line| sandbox.exits(0, &line));
        assert_eq!(text.strip_suffix("\n\n").unwrap_or(&text), plain);
        assert!(!quiet.contains("ignored") && verbose.matches("is ignored").count() == 4, "{verbose}");
    }
}

#[test]
fn what_would_change_the_output_is_refused_by_name_all_at_once() {
    let sandbox = with_links(&Tiny::dense(64));
    let line = "LLAMA_ARG_GRP_ATTN_N=2 LLAMA_ARG_MLOCK=maybe bin/llama-cli -m tiny -sp -xyz --control-vector a -tb";
    for words in [
        "LLAMA_ARG_GRP_ATTN_N is not supported",
        "LLAMA_ARG_MLOCK is \"maybe\"",
        "-sp is not supported",
        "-xyz is unknown",
        "--control-vector is not supported",
        "-tb needs a value",
    ] {
        sandbox.is_misuse(line, words);
    }
    sandbox.is_misuse("LLAMA_ARG_THREADS=many bin/llama-cli -m tiny", "LLAMA_ARG_THREADS gives --threads");
    sandbox.is_misuse("LLAMA_API_KEY= serve tiny --port 0", "API key is empty");
    sandbox.is_misuse("LLAMA_ARG_API_KEY_FILE= serve absent.gguf --port 0", "LLAMA_ARG_API_KEY_FILE gives");
    sandbox.is_misuse("bin/llama-cli -hf not/fetched --special", "--special is not supported");
    sandbox.is_misuse("bin/llama-cli -m tiny -hff a.gguf", "-hff needs a repo");
}

#[test]
fn a_value_is_never_taken_for_a_flag() {
    let sandbox = with_links(&Tiny::dense(64));
    for command in ["bin/llama-tokenize -m tiny", "tokenize tiny"] {
        assert_eq!(sandbox.output(&format!("{command} -p -hf --ids")), "[45, 104, 102]\n");
    }
    assert_eq!(sandbox.output("tokenize tiny -p=a=b --ids"), "[97, 61, 98]\n");
    sandbox.is_misuse("tokenize tiny -pa=b --ids", "-pa is unknown");
    sandbox.is_misuse("convert tiny -o --pure", "--outfile");
    sandbox.is_misuse("chat tiny -xyz", "--xyz");
}

#[test]
fn variables_stand_for_flags_and_a_flag_wins() {
    let sandbox = agreeing();
    let variables = "LLAMA_ARG_N_PREDICT=1 LLAMA_ARG_CTX_SIZE= LLAMA_ARG_PORT=x LLAMA_ARG_MMAP=off";
    for (line, text) in [
        ("LLAMA_ARG_MODEL=chat.gguf bin/llama-cli", "O\n"),
        ("LLAMA_ARG_MODEL=chat.gguf bin/llama-cli -n 2", "OK\n"),
        ("LLAMA_ARG_HF_REPO=a/b LLAMA_ARG_HF_FILE=c bin/llama-cli -m chat.gguf", "O\n"),
        (
            "LLAMA_ARG_YARN_ORIG_CTX=9 LLAMA_ARG_MMPROJ=x bin/llama-cli -m chat.gguf --yarn-orig-ctx 0 --no-mmproj",
            "O\n",
        ),
        ("chat chat.gguf", "OK\n"),
    ] {
        assert_eq!(sandbox.output(&format!("{variables} {line} -p Hi")), text, "{line}");
    }
    sandbox.refuses("LLAMA_ARG_MODEL=absent.gguf serve -t1 --port 0 --lora a", &["absent.gguf"]);
}

#[test]
fn a_repos_file_is_chosen_by_name() {
    let mut sandbox = agreeing();
    fs::create_dir(sandbox.path("repo")).unwrap();
    for name in ["chat.gguf", "base.gguf"] {
        fs::rename(sandbox.path(name), sandbox.path("repo").join(name)).unwrap();
    }
    sandbox.endpoint = Some(serve_repo(&sandbox.path("repo")));
    sandbox.exits(1, "bin/llama-cli -hf tiny/model -hff chat.gguf --offline -p O");
    assert_eq!(sandbox.output("bin/llama-cli -hf tiny/model:Q8_0 -hff chat.gguf -m absent.gguf -p O"), "OK\n");
    assert_eq!(sandbox.output("LLAMA_ARG_HF_REPO=tiny/model bin/llama-cli --hf-file base.gguf -p O -n 1"), "OK\n\n");
    assert!(sandbox.output("bin/llama-cli --cache-list").contains("tiny/model"));

    let mirror = sandbox.endpoint.replace("no address".into()).unwrap();
    sandbox
        .output(&format!("MODEL_ENDPOINT={mirror} LLAMA_CACHE=own bin/llama-cli -hf tiny/model -hff chat.gguf -p O"));
    assert!(sandbox.path("own/models--tiny--model").is_dir());
}

#[test]
fn a_template_its_variables_and_a_system_prompt_come_from_flags_and_files() {
    let sandbox = with_links(&Tiny::dense(64));
    let thinks = "{{ 'no' if enable_thinking is false else 'yes' }}";
    let said = "{{ messages | map(attribute='content') | join }}";
    sandbox.write("a.jinja", ["\u{feff}{{ word }}\r\n", thinks, " ", said, "\r\n"].concat());
    sandbox.write("system.txt", "\u{feff}Be\r\nkind.\r\n");
    let flags = r#"--chat-template-file a.jinja --chat-template-kwargs {"word":"W"} -sysf system.txt -p Hi"#;
    for (thinking, word) in [("-rea off", "no"), ("--reasoning-budget 0", "no"), ("-rea auto", "yes")] {
        let expected = sandbox.output(&format!(r"complete tiny -n 16 --temp 0 -p W\n{word}␣Be\nkind.Hi"));
        let answer = sandbox.output(&format!("bin/llama-cli -m tiny -n 16 --temp 0 {flags} {thinking}"));
        assert_eq!(answer.trim_end(), expected.trim_end(), "{thinking}");
    }
    sandbox.is_misuse("chat tiny -p a --chat-template-kwargs [1]", "JSON object");
    sandbox.output("chat tiny -p a -n 1 --chat-template vicuna");
    sandbox.refuses("chat tiny -p a --chat-template vikuna", &["vikuna"]);
}

#[test]
fn files_are_quantized_split_and_merged() {
    let sandbox = with_links(&Tiny::dense(64));
    sandbox.write("types.txt", "\u{feff}attn_q=q5_0\r\nattn_k=f32 ffn_up=f32\r\n");
    sandbox.output("bin/llama-quantize --tensor-type-file types.txt tiny.gguf small.gguf 7 1");
    sandbox.output("bin/llama-gguf-split --split --split-max-tensors 12 small.gguf part");
    sandbox.output("bin/llama-gguf-split --merge part-00001-of-00002.gguf whole.gguf");
    let whole = Gguf::open(sandbox.path("whole.gguf")).unwrap();
    let format = |part| whole.tensors.iter().find(|tensor| tensor.info.name.contains(part)).unwrap().info.format;
    assert_eq!(["attn_q", "attn_k", "attn_v"].map(|part| format(part).to_string()), ["Q5_0", "F32", "Q8_0"]);
}

#[test]
fn a_benchmark_sweeps_models_and_settings_into_one_list() {
    let flags = "-m chat.gguf,base.gguf -ngl 1-2 -fa 0,1 -mmp 0 -p 2 -n 0 -r 1 -o json";
    let rows: Vec<Value> = serde_json::from_str(&agreeing().output(&format!("bin/llama-bench {flags}"))).unwrap();
    let runs = rows.iter().map(|row| format!("{} {}", row["model_filename"].as_str().unwrap(), row["n_gpu_layers"]));
    assert_eq!(Vec::from_iter(runs), ["chat.gguf 1", "chat.gguf 2", "base.gguf 1", "base.gguf 2"]);
}
